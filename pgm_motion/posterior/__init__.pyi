from .plots import animate as animate
from .plots import plot_frame as plot_frame
from .plots import plot_phases as plot_phases
from .tables import frame_scores as frame_scores
from .tables import labeled_points as labeled_points
