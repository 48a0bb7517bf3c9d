from .action_declaration import Actions as Actions
from .action_family import FAMILY as FAMILY
