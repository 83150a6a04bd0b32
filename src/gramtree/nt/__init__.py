"""The kernels and predictions of neural-tangents, under its names and with its conventions.

Example:
    >>> import gramtree.nt as nt
    >>> _, _, kernel_fn = nt.stax.serial(nt.stax.Dense(512), nt.stax.Relu(), nt.stax.Dense(1))
    >>> kernel_fn(np.ones((3, 10)), None, "ntk").shape
    (3, 3)
"""

from gramtree.nt import predict, stax
from gramtree.nt.kernel import Kernel, batch
from gramtree.nt.unsupported import missing

__all__ = ["Kernel", "batch", "predict", "stax"]
__getattr__ = missing(__name__)
