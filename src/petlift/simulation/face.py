"""The bones and air cavities of the skull base, face and neck, in standard space.

Coordinates and sizes are typical values in mm, for the right side. Each subject's are random perturbations of them.
"""

import numpy as np

from petlift.core.arrays import Array, Float32Array
from petlift.simulation.labels import Label
from petlift.simulation.morphology import HeadMorphology
from petlift.simulation.shapes import LabelCanvas, Point, Solid

_DENTAL_ARCH_XY_MM = ((0, 72), (14, 67), (23, 52), (28, 30))
_NO_SEPTA_THRESHOLD = -9
"""A value that a Gaussian field of unit variance never falls below in practice."""


class FaceGenerator:
    """Adds the structures of the face and neck to `canvas`.

    `air_cell_field` is a random field of unit variance whose correlation length is the size of an air cell.
    """

    def __init__(
        self, canvas: LabelCanvas, air_cell_field: Float32Array, morphology: HeadMorphology, rng: np.random.Generator
    ) -> None:
        self.canvas, self.air_cell_field, self.morphology, self.rng = canvas, air_cell_field, morphology, rng
        self.cortical_thickness_mm = rng.uniform(1.0, 2.2)
        self.pneumatization = rng.uniform(0.6, 1.4) * morphology.mastoid_pneumatization_factor
        """The scale factor of the air-cell region of the temporal bones, which is not visible on MR."""
        self.is_edentulous = rng.random() < 0.12
        self.side_sign = 1
        """The sign of x for the structure being added: -1 for left, 1 for right."""

    def add_face(self) -> None:
        self._add_clivus()
        for add_structure in (self._add_temporal_bone, self._add_facial_bones, self._add_orbit, self._add_sinuses):
            for side_sign in (-1, 1):
                self.side_sign = side_sign
                add_structure()
        self._add_airway()

    def add_spine(self) -> None:
        """Add the cervical spine. It opens the foramen magnum, so `canvas.writable_mask` must include the skull."""
        canvas = self.canvas
        slope = self.rng.uniform(-0.08, 0.15)

        def compute_point(z: float, anterior_offset_mm: float = 0.0, x: float = 0.0) -> Point:
            return x, -45 + slope * (z + 70) + anterior_offset_mm, z

        canvas.fill_solid(canvas.create_tube([compute_point(-92, 18), compute_point(-165, 18)], 7.5), Label.CARTILAGE)
        for z in np.arange(-79, -165, -self.rng.uniform(16, 19)):
            self._add_bone(canvas.create_ellipsoid(compute_point(z, 18), (11, 8.5, 7.5)), thickness_factor=0.6)
            for side_sign in (-1, 1):
                arch_points_mm = [
                    compute_point(z, 14, 22 * side_sign),
                    compute_point(z, 2, 16 * side_sign),
                    compute_point(z - 2, -13, 7 * side_sign),
                    compute_point(z - 6, -24),
                ]
                self._add_bone(canvas.create_tube(arch_points_mm, 4.3), thickness_factor=0.7)
        spinal_canal = canvas.create_tube([compute_point(-64), compute_point(-165)], self.rng.uniform(8, 10))
        canvas.fill_solid(canvas.create_ellipsoid(compute_point(-70, -3), (15, 18, 11)), Label.CSF)
        canvas.fill_solid(spinal_canal, Label.CSF)
        canvas.fill_solid(canvas.create_tube([compute_point(-66), compute_point(-165)], 5), Label.SPINAL_CORD)

    def _perturb_points(self, *points_mm: Point) -> list[Array]:
        """Mirror `points_mm` according to `side_sign`, and translate them by one random shift."""
        shift_mm = self.rng.normal(0, 1.3, 3)
        return [np.multiply(point_mm, (self.side_sign, 1, 1)) + shift_mm for point_mm in points_mm]

    def _draw_ellipsoid(self, center_mm: Point, semi_axes_mm: Point, scale_factor: float = 1.0) -> Solid:
        return self.canvas.create_ellipsoid(
            self._perturb_points(center_mm)[0], scale_factor * self.rng.lognormal(0, 0.1, 3) * semi_axes_mm
        )

    def _draw_tube(self, *points_mm: Point, radius_mm: float) -> Solid:
        return self.canvas.create_tube(self._perturb_points(*points_mm), radius_mm * self.rng.lognormal(0, 0.1))

    def _draw_dental_arch(self, z: float, radius_mm: float) -> Solid:
        return self._draw_tube(*((x, y, z) for x, y in _DENTAL_ARCH_XY_MM), radius_mm=radius_mm)

    def _add_bone(self, solid: Solid, cortex_label: Label = Label.SKULL, thickness_factor: float = 1.0) -> None:
        """Add a cortical shell around marrow. Existing marrow is preserved, so that overlapping bones fuse."""
        self.canvas.fill_solid(solid, cortex_label, mask=self.canvas.get_labels(solid) != Label.MARROW)
        self.canvas.fill_solid(solid, Label.MARROW, min_depth_mm=self.cortical_thickness_mm * thickness_factor)

    def _add_sinus(self, solid: Solid, *, septum_threshold: float = _NO_SEPTA_THRESHOLD) -> None:
        """Add a thin wall, a mucosal lining and air, with septa where `air_cell_field` <= `septum_threshold`."""
        canvas = self.canvas
        lining_thickness_mm = self.rng.choice([0, 1, self.rng.uniform(2, 9)], p=(0.5, 0.35, 0.15))
        canvas.fill_solid(solid, Label.THIN_BONE, min_depth_mm=-1.3, mask=canvas.get_labels(solid) != Label.SKULL)
        canvas.fill_solid(solid, Label.MUCOSA)
        air_mask = self.air_cell_field[solid.bounding_box] > septum_threshold
        canvas.fill_solid(solid, Label.AIR, min_depth_mm=lining_thickness_mm, mask=air_mask)

    def _add_clivus(self) -> None:
        for x in (-6, 6):
            self._add_bone(self._draw_tube((x, 8, -40), (x, -8, -44), (x, -24, -63), radius_mm=8.5))

    def _add_temporal_bone(self) -> None:
        canvas = self.canvas
        petrous_bone = self._draw_tube((22, -14, -45), (40, -24, -42), (58, -32, -41), radius_mm=11)
        mastoid_process = self._draw_ellipsoid((60, -37, -50), (12, 16, 20))
        self._add_bone(self._draw_tube((15, -24, -64), (24, -34, -63), (45, -34, -56), radius_mm=6))
        canvas.fill_solid(petrous_bone, Label.SKULL)
        canvas.fill_solid(mastoid_process, Label.SKULL)
        canvas.fill_solid(self._draw_ellipsoid((23, -15, -45), (8, 7, 6)), Label.MARROW)

        air_cell_label = Label.MUCOSA if self.rng.random() < 0.06 else Label.AIR
        air_cell_region = self._draw_ellipsoid((57, -34, -46), (14, 18, 20), self.pneumatization)
        bone_mask = canvas.get_labels(air_cell_region) == Label.SKULL
        canvas.fill_solid(air_cell_region, Label.THIN_BONE, min_depth_mm=1, mask=bone_mask)
        air_cell_mask = self.air_cell_field[air_cell_region.bounding_box] > self.rng.uniform(-0.7, 0.3)
        canvas.fill_solid(air_cell_region, air_cell_label, min_depth_mm=1.5, mask=bone_mask & air_cell_mask)

        inner_ear = self._draw_ellipsoid((38, -25, -39), (5, 4, 3))
        canvas.fill_solid(inner_ear, Label.CSF)
        ear_canal = self._draw_tube((45, -20, -44), (66, -19, -45), (92, -22, -47), radius_mm=3.5)
        canvas.fill_solid(ear_canal, Label.AIR)

    def _add_facial_bones(self) -> None:
        # Zygomatic bone and arch.
        self._add_bone(self._draw_tube((48, 58, -20), (51, 51, -38), (47, 55, -57), (30, 62, -58), radius_mm=4.5))
        self._add_bone(self._draw_tube((50, 50, -58), (63, 25, -54), (66, 0, -49), (60, -12, -46), radius_mm=3.3))
        # Greater wing and pterygoid process of the sphenoid.
        self._add_bone(self._draw_ellipsoid((33, 18, -42), (15, 13, 7)))
        self._add_bone(self._draw_tube((17, 14, -50), (19, 16, -84), radius_mm=3.5), Label.THIN_BONE)
        # Maxilla: frontal process, hard palate and alveolar process.
        self._add_bone(self._draw_tube((4, 78, -32), (13, 72, -55), (16, 68, -84), radius_mm=2.5), Label.THIN_BONE)
        self._add_bone(self._draw_ellipsoid((9, 46, -89), (16, 28, 3)))
        self._add_bone(self._draw_dental_arch(-94, radius_mm=6.5), Label.THIN_BONE)
        # Mandible: body, ramus and condyle.
        self._add_bone(self._draw_tube((0, 68, -134), (22, 54, -132), (37, 24, -124), (45, 2, -116), radius_mm=7.5))
        self._add_bone(self._draw_ellipsoid((47, 8, -94), (4, 17, 30)))
        self._add_bone(self._draw_tube((47, 2, -80), (51, -4, -57), radius_mm=5))
        if not self.is_edentulous:
            for z in (-105, -117):
                self.canvas.fill_solid(self._draw_dental_arch(z, radius_mm=4.5), Label.TEETH)

    def _add_orbit(self) -> None:
        canvas = self.canvas
        orbit = self._draw_ellipsoid((30, 45, -37), (18, 29, 16))
        non_skull_mask = canvas.get_labels(orbit) != Label.SKULL
        y_indices = np.arange(orbit.depth_mm.shape[1])[:, None]
        posterior_mask = y_indices < 0.6 * y_indices.size
        canvas.fill_solid(orbit, Label.THIN_BONE, min_depth_mm=-1.5, mask=non_skull_mask & posterior_mask)
        canvas.fill_solid(orbit, Label.FAT, mask=non_skull_mask)
        # The four rectus muscles and the optic nerve, from the orbital apex.
        for end_mm in ((20, 54, -37), (44, 52, -37), (32, 54, -26), (32, 54, -48), (32, 50, -37)):
            canvas.fill_solid(self._draw_tube((18, 20, -31), end_mm, radius_mm=2.2), Label.MUSCLE)
        eyeball = canvas.create_ellipsoid(self._perturb_points((33, 59, -38))[0], (12.5, 12.5, 12.5))
        canvas.fill_solid(eyeball, Label.DURA)
        canvas.fill_solid(eyeball, Label.EYE, min_depth_mm=1.2)

    def _add_sinuses(self) -> None:
        maxillary_sinus = self._draw_ellipsoid((27, 42, -69), (14, 19, 16), self.rng.uniform(0.8, 1.15))
        self._add_sinus(maxillary_sinus)
        ethmoid_sinus = self._draw_ellipsoid((8, 43, -42), (8, 25, 14))
        self._add_sinus(ethmoid_sinus, septum_threshold=self.rng.uniform(-1, -0.3))
        sphenoid_scale_factor = self.rng.uniform(0.6, 1.25) * self.morphology.sphenoid_size_factor
        self._add_sinus(self._draw_ellipsoid((7, 11, -42), (10, 14, 10), sphenoid_scale_factor))

    def _add_airway(self) -> None:
        canvas = self.canvas
        for side_sign in (-1, 1):
            self.side_sign = side_sign
            nasal_cavity = self._draw_ellipsoid((7, 50, -69), (7, 40, 18))
            canvas.fill_solid(nasal_cavity, Label.MUCOSA, min_depth_mm=-1)
            canvas.fill_solid(nasal_cavity, Label.AIR)
            for turbinate_z_mm in (-61, -76):
                canvas.fill_solid(self._draw_ellipsoid((10, 46, turbinate_z_mm), (4.5, 24, 5.5)), Label.MUCOSA)
        nasal_septum = canvas.create_ellipsoid((0, 52, -62), (2.2, 38, 30))
        canvas.fill_solid(nasal_septum, Label.CARTILAGE)
        nasopharynx = self._draw_ellipsoid((0, 5, -73), (13, 12, 11))
        pharynx = self._draw_tube((0, 0, -80), (0, -4, -115), (0, -6, -160), radius_mm=self.rng.uniform(4, 9))
        oral_cavity = self._draw_ellipsoid((0, 40, -99), (15, 24, 4), self.rng.uniform(0.1, 1.2))
        for solid in (nasopharynx, pharynx, oral_cavity):
            canvas.fill_solid(solid, Label.MUCOSA, min_depth_mm=-2, mask=canvas.get_labels(solid) == Label.MUSCLE)
            canvas.fill_solid(solid, Label.AIR)
