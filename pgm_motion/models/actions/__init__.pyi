from .declaration import Actions as Actions
