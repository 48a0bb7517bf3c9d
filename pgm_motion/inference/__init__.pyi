from .learning import fit_body as fit_body
from .recipe import Recipe as Recipe
from .recipe import Search as Search
