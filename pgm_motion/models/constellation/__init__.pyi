from .constellation_declaration import Constellation as Constellation
from .constellation_declaration import Space as Space
from .constellation_family import FAMILY as FAMILY
