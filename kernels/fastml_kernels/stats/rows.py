"""One way to read the rows of a dense or CSR table, so that each pass is written once.

Row i reads as the float64 vector [X[i] - center, bias, 0, ...], padded to `len(rows.center)`
entries. The constant `bias` column carries an intercept. Vectors that meet a row have that length.
Matrices that meet a tile of rows have that many rows, and padded columns.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from fastml_kernels.runtime import frozen, helper, inline, plugin
from fastml_kernels.runtime.vector import convert, load, load_first, prefetch, splat, store, total
from fastml_kernels.runtime.vector.flat import prefetch_far
from fastml_kernels.stats.products import (
    PAD,
    add_product,
    add_transposed_tile,
    clear,
    padded,
    tiled,
    zeros,
)
from fastml_kernels.stats.tables import as_table, unsigned

_SCATTER_COST = 20  # of one scattered product, in dense ones


@plugin
class DenseRows(NamedTuple):
    """Rows of a C-contiguous array. `center` holds minus the bias after the last column."""

    values: np.ndarray
    center: np.ndarray
    n_rows: int
    n_columns: int

    def part(self, i: int, j: int) -> Any:
        """Return the `PAD` entries of row i from column j."""
        at = i * self.n_columns + j
        if j + PAD <= self.n_columns:
            x = load(self.values, at, PAD)
        else:
            x = load_first(self.values, at, self.n_columns - j, PAD)
        return convert(x, np.float64) - load(self.center, j, PAD)

    def span(self, i: int) -> tuple[int, int]:
        """Return the range of positions of the stored entries."""
        return 0, self.n_columns

    def entry(self, i: int, position: int) -> tuple[Any, float]:
        """Return the column and the stored value at a position."""
        return np.uint64(position), np.float64(self.values[np.uint64(i), np.uint64(position)])

    def prefetch(self, i: int) -> None:
        """Start to fetch a row that is needed soon; the hardware follows a long one by itself."""
        first, line = i * self.n_columns, 64 // self.values.itemsize
        for j in range(0, min(self.n_columns, 32 * line), line):
            prefetch_far(self.values, first + j)
        prefetch_far(self.values, first + self.n_columns - 1)

    def locate(self, i: int) -> None:
        """Start to fetch whatever `prefetch` will need."""

    def prefetch_half(self, i: int, half: int) -> None:
        """Do half 0 or 1 of `prefetch`. Scattered rows arrive sooner if asked for in two parts."""
        first, line = i * self.n_columns, 64 // self.values.itemsize
        length = min(self.n_columns, 32 * line)
        middle = (length + line) // (2 * line) * line
        for j in range(middle * half, length + line - 1 if half else middle, line):
            prefetch_far(self.values, first + min(j, length - 1))

    def dot(self, i: int, vector: Any) -> float:
        """Return row . vector."""
        result = splat(0.0, PAD)
        for j in range(0, len(self.center), PAD):
            result += self.part(i, j) * load(vector, j, PAD)
        return total(result)

    def squared_norm(self, i: int, factors: Any) -> float:
        """Return the sum of factors * row**2."""
        result = splat(0.0, PAD)
        for j in range(0, len(self.center), PAD):
            x = self.part(i, j)
            result += x * x * load(factors, j, PAD)
        return total(result)

    def add_to(self, i: int, scale: float, out: Any) -> None:
        """Add scale * row to `out`."""
        for j in range(0, len(self.center), PAD):
            store(out, j, load(out, j, PAD) + self.part(i, j) * scale)

    def add_scaled(self, i: int, scale: float, factors: Any, out: Any) -> None:
        """Add scale * factors * row to `out`."""
        for j in range(0, len(self.center), PAD):
            store(out, j, load(out, j, PAD) + self.part(i, j) * load(factors, j, PAD) * scale)

    def add_squares(self, i: int, scale: float, out: Any) -> None:
        """Add scale * row**2 to `out`."""
        for j in range(0, len(self.center), PAD):
            x = self.part(i, j)
            store(out, j, load(out, j, PAD) + x * x * scale)

    def pack(self, i: int, scale: float, panel: Any, r: int) -> None:
        """Write scale * row at the start of panel[r]."""
        for j in range(0, len(self.center), PAD):
            store(panel, r * panel.shape[1] + j, self.part(i, j) * scale)

    @helper
    def multiply(self, chosen: Any, matrix: Any, panel: Any, out: Any) -> None:
        """Add (row chosen[r]) @ matrix to out[r]; `panel` keeps the rows for `multiply_back`."""
        for r in range(len(chosen)):
            self.pack(chosen[r], 1.0, panel, r)
        add_product(out, panel, len(chosen), matrix)

    @helper
    def multiply_back(self, chosen: Any, factors: Any, panel: Any, out: Any) -> None:
        """Add the outer product of row chosen[r] and factors[r] to `out`, after `multiply`."""
        for row in range(0, len(out), PAD):
            column = 0
            while column < out.shape[1]:
                column = add_transposed_tile(out, row, column, panel, factors, len(chosen), 1.0)

    def scatter_products(self, chosen: Any, roots: Any, extra: Any, panel: Any, out: Any) -> bool:
        """Decline: dense rows go through a panel."""
        return False


@plugin
class SparseRows(NamedTuple):
    """Rows of a CSR array, from whose `values` the `center` is already subtracted."""

    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    center: np.ndarray
    n_rows: int
    n_columns: int

    def bias(self) -> float:
        return -self.center[np.uint64(self.n_columns)]

    def span(self, i: int) -> tuple[Any, Any]:
        return self.starts[np.uint64(i)], self.starts[np.uint64(i + 1)]

    def entry(self, i: int, position: int) -> tuple[Any, float]:
        return self.columns[position], np.float64(self.values[position])

    def prefetch(self, i: int) -> None:
        start, stop = self.span(i)
        for k in range(np.int64(start), min(np.int64(stop) + 7, np.int64(start) + 256), 16):
            prefetch_far(self.values, k)
            prefetch_far(self.values, k + 8)
            prefetch_far(self.columns, k)

    def locate(self, i: int) -> None:
        prefetch(self.starts, i)

    def prefetch_half(self, i: int, half: int) -> None:
        start, stop = np.int64(self.starts[np.uint64(i)]), np.int64(self.starts[np.uint64(i + 1)])
        # Long strides give most rows the same number of rounds, which the CPU can predict.
        for k in range(start, min(stop, start + 256), 32):
            for j in range(0, 40, 16 if half else 8):
                if half:
                    prefetch_far(self.columns, min(k + j, stop - 1))
                else:
                    prefetch_far(self.values, min(k + j, stop - 1))

    @inline(reassociate=True)
    def dot(self, i: int, vector: Any) -> float:
        result = 0.0
        for k in range(*self.span(i)):
            result += self.values[k] * vector[self.columns[k]]
        return result + self.bias() * vector[self.n_columns]

    @inline(reassociate=True)
    def squared_norm(self, i: int, factors: Any) -> float:
        result = 0.0
        for k in range(*self.span(i)):
            j, x = self.entry(i, k)
            result += x * x * factors[j]
        return result + self.bias() * self.bias() * factors[self.n_columns]

    def add_to(self, i: int, scale: float, out: Any) -> None:
        for k in range(*self.span(i)):
            out[self.columns[k]] += scale * self.values[k]
        out[self.n_columns] += scale * self.bias()

    def add_scaled(self, i: int, scale: float, factors: Any, out: Any) -> None:
        for k in range(*self.span(i)):
            j, x = self.entry(i, k)
            out[j] += scale * x * factors[j]
        out[self.n_columns] += scale * self.bias() * factors[self.n_columns]

    def add_squares(self, i: int, scale: float, out: Any) -> None:
        for k in range(*self.span(i)):
            j, x = self.entry(i, k)
            out[j] += scale * x * x
        out[self.n_columns] += scale * self.bias() * self.bias()

    def pack(self, i: int, scale: float, panel: Any, r: int) -> None:
        clear(panel[r])
        self.add_to(i, scale, panel[r])

    @helper
    def multiply(self, chosen: Any, matrix: Any, panel: Any, out: Any) -> None:
        stride = matrix.shape[1]
        for r in range(len(chosen)):
            for c in range(0, stride, PAD):
                result = load(matrix, self.n_columns * stride + c, PAD) * self.bias()
                for k in range(*self.span(chosen[r])):
                    at = np.int64(self.columns[k]) * stride + c
                    result += load(matrix, at, PAD) * self.values[k]
                store(out, r * stride + c, load(out, r * stride + c, PAD) + result)

    @helper
    def multiply_back(self, chosen: Any, factors: Any, panel: Any, out: Any) -> None:
        stride = out.shape[1]
        for r in range(len(chosen)):
            for c in range(0, stride, PAD):
                factor = load(factors, r * stride + c, PAD)
                for k in range(*self.span(chosen[r])):
                    at = np.int64(self.columns[k]) * stride + c
                    store(out, at, load(out, at, PAD) + factor * self.values[k])
                at = self.n_columns * stride + c
                store(out, at, load(out, at, PAD) + factor * self.bias())

    @helper
    def scatter_products(self, chosen: Any, roots: Any, extra: Any, panel: Any, out: Any) -> bool:
        """Do `gram.add_products` entry by entry and return True, if the rows are sparse enough."""
        if _SCATTER_COST * (len(self.values) / self.n_rows) ** 2 > self.n_columns**2:
            return False
        values, columns = panel[0], panel[1].view(np.uint64)
        for r in range(len(chosen)):
            i, count = chosen[r], 0
            for k in range(*self.span(i)):
                columns[count], values[count] = self.entry(i, k)
                count += 1
            for t in range(extra.shape[1] + 1):
                columns[count] = self.n_columns + t
                values[count] = extra[i, t - 1] if t else self.bias()
                count += 1
            for a in range(count):
                j, x = columns[a], values[a] * roots[r] * roots[r]
                for b in range(np.uint64(a), np.uint64(count)):
                    out[min(j, columns[b]), max(j, columns[b])] += x * values[b]
        return True


Rows = DenseRows | SparseRows


def make_rows(X: Any, center: Any = None, bias: float = 0.0) -> Rows:
    """Check a table and wrap it. A sparse one is filled in where `center` is not zero."""
    X = as_table(X)
    n_rows, n_columns = X.shape
    shift = zeros(padded(n_columns + 1))
    shift[n_columns] = -bias
    if center is not None:
        shift[:n_columns] = center
    if not scipy.sparse.issparse(X):
        return DenseRows(X, frozen(shift), n_rows, n_columns)
    X = subtract_center(X, shift[:n_columns])
    arrays = frozen(X.data), unsigned(X.indices), frozen(X.indptr, np.uint64)
    return SparseRows(*arrays, frozen(shift), n_rows, n_columns)


def subtract_center(X: Any, center: np.ndarray) -> Any:
    """Return a CSR array minus a row that is mostly zero."""
    if not center.any():
        return X
    return X - scipy.sparse.csr_array(center[None])[np.zeros(X.shape[0], np.intp)]


def output_stride(rows: Rows, n_outputs: int) -> int:
    """Return the padded columns of a matrix that `multiply` takes."""
    return tiled(n_outputs) if isinstance(rows, DenseRows) else padded(n_outputs)


def make_panels(rows: Rows, *shape: int) -> np.ndarray:
    """Return scratch of `shape` padded rows for `multiply`; sparse rows need none."""
    return zeros(*shape, len(rows.center) if isinstance(rows, DenseRows) else 0)
