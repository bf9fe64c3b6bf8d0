"""Two sparse-representation methods, reimplemented from their published descriptions.

Each encodes a 5 x 5 x 5 patch of the low-dose scan and its MR over a dictionary, and decodes it with the dictionary's
full-dose atoms. Both learn in closed form from running sums, so they need no optimiser.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH_SIZE, _PATCH_STRIDE = 5, 2
_PATCH_VOXEL_COUNT = _PATCH_SIZE**3
_PATCHES_PER_CHUNK = 2048
_MIN_MEAN_ACTIVITY = 0.02
"""A patch with a lower mean, as a fraction of the scan's typical intensity, is not encoded."""


class SparseCoder(nn.Module, ABC):
    """Encodes zero-mean patches, and adds back the low-dose mean multiplied by a learned gain.

    Attributes:
        means: The running sums of the low-dose and the full-dose patch means, whose ratio is the gain.
    """

    size_multiple, receptive_radius, tile_size = _PATCH_STRIDE, _PATCH_SIZE - 1, 176
    means: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("means", torch.ones(2))

    @abstractmethod
    def update_dictionary(self, inputs: Tensor, targets: Tensor) -> None:
        """Update the dictionary from one patch per row. A missing target is NaN."""

    @abstractmethod
    def predict_patches(self, inputs: Tensor) -> Tensor:
        """Return the zero-mean full-dose patch for each row of `inputs`."""

    @torch.no_grad()
    def fit_batch(self, inputs: Tensor, targets: Tensor) -> float:
        """Learn from a batch of shape (batch, channel, x, y, z), and return its MSE before the update."""
        patches = torch.cat([inputs, targets], 1)
        for axis in (2, 3, 4):
            patches = patches.unfold(axis, _PATCH_SIZE, _PATCH_SIZE)
        patches = patches.movedim(1, 4).reshape(-1, inputs.shape[1] + 1, _PATCH_VOXEL_COUNT)
        patches = patches[patches[:, 0].mean(1) > _MIN_MEAN_ACTIVITY]
        patch_means = patches.mean(2, keepdim=True)
        self.means += patch_means[~patch_means[:, -1, 0].isnan()][:, [0, -1], 0].sum(0)
        centered_patches = patches - patch_means
        input_rows, target_rows = centered_patches[:, :-1].flatten(1), centered_patches[:, -1]
        mean_squared_error = (self.predict_patches(input_rows) - target_rows).square().nanmean().nan_to_num()
        self.update_dictionary(input_rows, target_rows)
        return float(mean_squared_error)

    def forward(self, x: Tensor, voxel_mm: Tensor | None = None) -> Tensor:
        return torch.stack([self._predict_image(image) for image in x])[:, None]

    def _predict_image(self, image: Tensor) -> Tensor:
        """Return the mean prediction of the overlapping patches, and the input where no patch is encoded."""
        radius = _PATCH_SIZE // 2
        padded_image = functional.pad(image, (radius,) * 6, mode="replicate")
        voxel_indices = torch.arange(padded_image[0].numel(), device=image.device).reshape(padded_image.shape[1:])
        patch_offsets = voxel_indices[(slice(_PATCH_SIZE),) * 3].flatten()
        corner_indices = voxel_indices[(slice(0, 1 - _PATCH_SIZE, _PATCH_STRIDE),) * 3]
        active_mask = functional.avg_pool3d(padded_image[:1], _PATCH_SIZE, _PATCH_STRIDE)[0] > _MIN_MEAN_ACTIVITY
        prediction_sum, patch_counts = padded_image.new_zeros(2, voxel_indices.numel())
        for chunk_corners in corner_indices[active_mask].split(_PATCHES_PER_CHUNK):
            patch_indices = chunk_corners[:, None] + patch_offsets
            patches = padded_image.flatten(1)[:, patch_indices].transpose(0, 1)
            patch_means = patches.mean(2, keepdim=True)
            predictions = self.predict_patches((patches - patch_means).flatten(1))
            predictions = predictions + patch_means[:, 0] * (self.means[1] / self.means[0])
            prediction_sum.index_add_(0, patch_indices.flatten(), predictions.flatten())
            patch_counts.index_add_(0, patch_indices.flatten(), torch.ones_like(predictions).flatten())
        padded_output = torch.where(patch_counts > 0, prediction_sum / patch_counts, padded_image[0].flatten())
        return padded_output.reshape(voxel_indices.shape)[(slice(radius, -radius),) * 3]


def _solve_lasso(
    gram_matrix: Tensor,
    correlations: Tensor,
    sparsity: float,
    *,
    is_nonnegative: bool = False,
    iteration_count: int = 30,
) -> Tensor:
    """Return `argmin_a |x - D a|^2 / 2 + sparsity |a|_1` by FISTA, from `D'D` and the rows `x'D` of `correlations`."""
    # Power iteration gives the largest eigenvalue, which bounds the step size.
    eigenvector = torch.ones_like(gram_matrix[..., :1, :])
    for _ in range(8):
        eigenvector = functional.normalize(eigenvector @ gram_matrix, dim=-1)
    step_size = 0.9 / ((eigenvector @ gram_matrix).norm(dim=-1, keepdim=True) + 1e-9)
    threshold = step_size * sparsity
    codes = extrapolated_codes = torch.zeros_like(correlations)
    for iteration in range(iteration_count):
        updated_codes = extrapolated_codes - step_size * (extrapolated_codes @ gram_matrix - correlations)
        next_codes = (updated_codes - threshold).relu()
        if not is_nonnegative:
            next_codes = next_codes - (-updated_codes - threshold).relu()
        codes, extrapolated_codes = next_codes, next_codes + iteration / (iteration + 3) * (next_codes - codes)
    return codes


class MappedSparseCoder(SparseCoder):
    """m-SR (Wang et al., Phys Med Biol 61, 2016), whose atoms are training patches.

    A linear map first projects the inputs to a space with the distances of their full-dose patches, so that one code
    suits both. Each patch is then encoded over its `neighbor_count` nearest atoms.

    Attributes:
        inputs: A ring buffer of input patches.
        targets: The corresponding full-dose patches.
        sums: The running sum of `X'[X Y]`, for input rows `X` and target rows `Y`.
        mapping: The ridge regression of `Y` on `X`.
        seen: The number of patches written to the ring buffer.
    """

    inputs: Tensor
    targets: Tensor
    sums: Tensor
    mapping: Tensor
    seen: Tensor
    neighbor_count, sparsity = 48, 0.01

    def __init__(self, in_channels: int = 2, width: int = 64) -> None:
        super().__init__()
        atom_count, feature_count = max(256 * width, self.neighbor_count), in_channels * _PATCH_VOXEL_COUNT
        self.register_buffer("inputs", torch.zeros(atom_count, feature_count))
        self.register_buffer("targets", torch.zeros(atom_count, _PATCH_VOXEL_COUNT))
        self.register_buffer(
            "sums", torch.zeros(feature_count, feature_count + _PATCH_VOXEL_COUNT, dtype=torch.float64)
        )
        self.register_buffer("mapping", torch.eye(feature_count, _PATCH_VOXEL_COUNT))
        self.register_buffer("seen", torch.zeros((), dtype=torch.int64))

    def update_dictionary(self, inputs: Tensor, targets: Tensor) -> None:
        self.sums += inputs.T @ torch.cat([inputs, targets], 1)
        gram_matrix, cross_products = self.sums.split([len(self.sums), _PATCH_VOXEL_COUNT], 1)
        ridge_term = 1e-3 * torch.eye(len(gram_matrix), device=gram_matrix.device)
        self.mapping.copy_(torch.linalg.solve(gram_matrix + ridge_term, cross_products))
        atom_count = len(self.inputs)
        atom_indices = (self.seen + torch.arange(len(inputs), device=inputs.device))[:atom_count] % atom_count
        self.inputs[atom_indices], self.targets[atom_indices] = inputs[:atom_count], targets[:atom_count]
        self.seen += len(atom_indices)

    def predict_patches(self, inputs: Tensor) -> Tensor:
        mapped_atoms, mapped_inputs = self.inputs @ self.mapping, inputs @ self.mapping
        neighbor_indices = (
            (mapped_inputs @ functional.normalize(mapped_atoms).T).topk(self.neighbor_count, sorted=False).indices
        )
        neighbors = mapped_atoms[neighbor_indices]
        codes = _solve_lasso(
            neighbors @ neighbors.mT, mapped_inputs[:, None] @ neighbors.mT, self.sparsity, is_nonnegative=True
        )
        return (codes @ self.targets[neighbor_indices])[:, 0]


class TripledDictionary(SparseCoder):
    """t-DL (Wang et al., IEEE TBME 64, 2017): low-dose, MR and full-dose dictionaries that share one code.

    A patch without a full-dose target still updates the other two. The updates follow Mairal et al., JMLR 11, 2010.

    Attributes:
        atoms: One atom per row, with the input columns before the target columns.
        code_sums: The exponentially weighted sums of `A'A` for codes `A`: of all patches, and of those with a target.
        data_sums: The corresponding sums of `A'X` for patches `X`, in the column order of `atoms`.
    """

    atoms: Tensor
    code_sums: Tensor
    data_sums: Tensor
    sparsity = 0.1

    def __init__(self, in_channels: int = 2, width: int = 64) -> None:
        super().__init__()
        atom_count, feature_count = 8 * width, in_channels * _PATCH_VOXEL_COUNT
        self._input_columns, self._target_columns = slice(feature_count), slice(feature_count, None)
        self.register_buffer("atoms", functional.normalize(torch.randn(atom_count, feature_count + _PATCH_VOXEL_COUNT)))
        self.register_buffer("code_sums", torch.zeros(2, atom_count, atom_count))
        self.register_buffer("data_sums", torch.zeros_like(self.atoms))

    def update_dictionary(self, inputs: Tensor, targets: Tensor) -> None:
        # The codes depend on the inputs only, as in inference.
        codes, target_mask = self._encode_patches(inputs), ~targets[:, 0].isnan()
        self._update_atoms(self._input_columns, self.code_sums[0], codes, inputs)
        self._update_atoms(self._target_columns, self.code_sums[1], codes[target_mask], targets[target_mask])
        self.atoms /= self.atoms[:, self._input_columns].norm(dim=1, keepdim=True).clamp(min=1e-6)

    def predict_patches(self, inputs: Tensor) -> Tensor:
        return self._encode_patches(inputs) @ self.atoms[:, self._target_columns]

    def _update_atoms(self, columns: slice, code_sum: Tensor, codes: Tensor, patches: Tensor) -> None:
        code_sum.mul_(0.98).add_(codes.T @ codes)
        self.data_sums[:, columns].mul_(0.98).add_(codes.T @ patches)
        damping = 1e-2 * code_sum.diagonal().mean() + 1e-6
        identity_matrix = torch.eye(len(code_sum), device=code_sum.device)
        self.atoms[:, columns] = torch.linalg.solve(
            code_sum + damping * identity_matrix, self.data_sums[:, columns] + damping * self.atoms[:, columns]
        )

    def _encode_patches(self, inputs: Tensor) -> Tensor:
        input_atoms = self.atoms[:, self._input_columns]
        return _solve_lasso(input_atoms @ input_atoms.T, inputs @ input_atoms.T, self.sparsity)
