from .declaration import Movemes as Movemes
