from .switching_declaration import SwitchingLinear as SwitchingLinear
from .switching_family import FAMILY as FAMILY
