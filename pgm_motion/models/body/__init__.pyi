from .body_declaration import Body as Body
from .body_family import FAMILY as FAMILY
