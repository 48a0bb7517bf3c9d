from .moveme_declaration import Movemes as Movemes
from .moveme_family import FAMILY as FAMILY
