from .declaration import SwitchingLinear as SwitchingLinear
