"""One name for each type of array that the package passes around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
#: True for the rows, or the values, that are meant.
Mask = NDArray[np.bool_]
#: Positions in another array. NumPy gives its own counts this type too.
Places = NDArray[np.intp]
#: Counts that are kept, at half of that size.
Counts = NDArray[np.int32]
Hashes = NDArray[np.uint64]
