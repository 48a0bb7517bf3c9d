from .declaration import Constellation as Constellation
from .declaration import Space as Space
