from .declaration import Body as Body
