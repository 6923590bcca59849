"""Keep a map of the objects, the bin and the obstacles: associate measurements with tracks, and drop false ones."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from mjx_mm.perception.cameras import FRONT, WRIST
from mjx_mm.perception.detector_format import PixelClass
from mjx_mm.perception.solids import Solid
from mjx_mm.perception.state_filter import Innovation, StateFilter
from mjx_mm.perception.views import Measurement, View

OBSTACLE_RADIUS = 0.055  # metres, at a scale of 1
_MAX_RANGE = 1.6  # metres from a camera
_SCALE_STDS = {PixelClass.OBJECT: 0.06, PixelClass.BIN: 0.03, PixelClass.OBSTACLE: 0.4}
_SCALE_RANGES = {PixelClass.OBJECT: (0.7, 1.3), PixelClass.BIN: (0.7, 1.3), PixelClass.OBSTACLE: (0.15, 2.1)}
_CONFIRMATION_COUNT = 3  # measurements
_TRUSTED_HIT_COUNTS = {PixelClass.OBJECT: 3, PixelClass.BIN: 2, PixelClass.OBSTACLE: 8}  # to correct the robot's state
_MAX_MISS_COUNT = 7  # consecutive images in which a confirmed track should have been visible
_MAX_UNCONFIRMED_MISS_COUNT = 2
_MAX_TRACK_COUNT = 24
_GATE = 16.0  # squared Mahalanobis distance, like the next
_INLIER_DISTANCE = 5.0  # beyond which a measurement's weight falls
_DRIFT_VARIANCE = 0.002**2  # m² that each image adds, since a view's errors repeat
_REJECTION_VARIANCE = 0.008**2  # rad² that a rejected object or bin adds to its camera's mount
_MIN_BIN_SPACING = 1.5  # bin widths
_PITCH_STD = 0.012  # radians
_SHAPE_COST_DECAY = 0.8
_SHAPE_TEMPERATURE = 6.0  # of the softmax over the shapes' costs
_BOX_COST = 0.2  # in each image, since a box has more yaws to fit with
_MOVED_DISTANCE = 0.08  # metres within which an unexplained measurement suggests that a track has been pushed
_MOVED_VARIANCE = 0.02**2  # m² that this adds


@dataclass(eq=False)
class Track:
    pixel_class: PixelClass
    shape_costs: np.ndarray | float = 0.0  # for each of its solid's shapes
    hit_count: int = 0
    miss_counts: Counter[str] = field(default_factory=Counter)  # by camera, like the next
    seen_at: dict[str, float] = field(default_factory=dict)
    implied_pitch: float = 0.0  # the front camera's error that would put it on the floor

    @property
    def is_confirmed(self) -> bool:
        return self.hit_count >= _CONFIRMATION_COUNT


class Tracker:
    """Each track is the landmark of `state_filter` at its index in `tracks`. Sizes are full lengths in metres."""

    def __init__(self, state_filter: StateFilter, object_size: float, bin_size: np.ndarray) -> None:
        self.filter = state_filter
        self.tracks: list[Track] = []
        bin_period = np.pi / 2 if bin_size[0] == bin_size[1] else np.pi
        self.solids = {
            PixelClass.OBJECT: Solid(np.full(3, object_size / 2), np.arange(12) * np.pi / 24, True, True),
            PixelClass.BIN: Solid(bin_size / 2, np.arange(0, bin_period, np.pi / 60)),
            PixelClass.OBSTACLE: Solid(np.array([OBSTACLE_RADIUS, OBSTACLE_RADIUS, 0]), np.zeros(0), True),
        }

    def get_confirmed(self, pixel_class: PixelClass) -> list[Track]:
        return [track for track in self.tracks if track.pixel_class == pixel_class and track.is_confirmed]

    def get_position(self, track: Track) -> np.ndarray:
        """Return its xy in the world frame."""
        return self.filter.get_landmark(self.tracks.index(track))[:2]

    def get_scale(self, track: Track) -> float:
        return float(self.filter.get_landmark(self.tracks.index(track))[2])

    def get_position_std(self, track: Track) -> float:
        return self.filter.get_position_std(self.tracks.index(track))

    def get_yaw(self, track: Track) -> float | None:
        """Return a box's yaw in the world frame, or None if the track is round or has not been measured."""
        yaws = self.solids[track.pixel_class].yaws
        shape = int(np.argmin(track.shape_costs))
        return float(yaws[shape]) if np.ndim(track.shape_costs) and shape < len(yaws) else None

    def add_position_noise(self, track: Track, variance: float) -> None:
        self.filter.add_position_noise(self.tracks.index(track), variance)

    def add_known_object(self, position: np.ndarray, position_std: float, scale: float) -> None:
        """Add a confirmed object, such as one that the gripper has dropped."""
        self.filter.add_landmark(position, position_std, scale, _SCALE_STDS[PixelClass.OBJECT] / 2)
        self.tracks.append(Track(PixelClass.OBJECT, hit_count=_CONFIRMATION_COUNT))

    def remove_track(self, track: Track) -> None:
        self.filter.remove_landmark(self.tracks.index(track))
        self.tracks.remove(track)

    def update(self, view: View, held_position: np.ndarray | None) -> None:
        """Use an image. `held_position` is the world position of an object in the gripper, which is not tracked."""
        for index in range(len(self.tracks)):
            self.filter.add_position_noise(index, _DRIFT_VARIANCE)
        unseen = list(self.tracks)
        for pixel_class, regions in view.regions.items():
            for region in regions:
                measurement = view.measure_region(pixel_class, region, self.solids[pixel_class])
                if measurement is None or self._is_held(pixel_class, view, measurement, held_position):
                    continue
                candidates = [track for track in unseen if track.pixel_class == pixel_class]
                if track := self._associate_measurement(pixel_class, candidates, view, measurement):
                    track.hit_count += measurement.is_complete
                    track.miss_counts[view.name] = track.miss_counts[FRONT] = 0
                    track.seen_at[view.name] = view.received_at
                    unseen = [other for other in unseen if other is not track]
        for track in unseen:
            track.miss_counts[view.name] += track.pixel_class in view.regions and self._is_absent(track, view)
        for track in list(filter(self._is_false, self.tracks)):
            self.remove_track(track)
        self._merge_bins()

    def _merge_bins(self) -> None:
        """A part of a bin's outline can fit another bin that overlaps it. Keep the one with more measurements."""
        min_distance = _MIN_BIN_SPACING * 2 * self.solids[PixelClass.BIN].half_size[0]
        kept_positions: list[np.ndarray] = []
        bins = [track for track in self.tracks if track.pixel_class == PixelClass.BIN]
        for track in sorted(bins, key=lambda track: -track.hit_count):
            position = self.get_position(track)
            if any(np.linalg.norm(position - other) < min_distance for other in kept_positions):
                self.remove_track(track)
            else:
                kept_positions.append(position)

    def get_plausibility(self, track: Track) -> float:
        """Return a score to rank tracks by. From the front, far furniture resembles a near bin above the floor."""
        if WRIST in track.seen_at:
            return float(track.hit_count)
        return min(track.hit_count / 5 - 2, 0) - abs(track.implied_pitch - self.filter.front_pitch_error) / _PITCH_STD

    def _is_false(self, track: Track) -> bool:
        if track.miss_counts.total() >= (_MAX_MISS_COUNT if track.is_confirmed else _MAX_UNCONFIRMED_MISS_COUNT):
            return True
        low, high = _SCALE_RANGES[track.pixel_class]
        return not low <= self.get_scale(track) <= high

    def _is_held(
        self, pixel_class: PixelClass, view: View, measurement: Measurement, held_position: np.ndarray | None
    ) -> bool:
        if pixel_class != PixelClass.OBJECT or held_position is None:
            return False
        centre, to_held = measurement.centre, held_position - view.camera.position
        miss_distance = np.linalg.norm(np.cross(to_held, centre)) / np.linalg.norm(centre)
        return bool(miss_distance < 2 * self.solids[pixel_class].half_size[0])

    def _get_shape_costs(self, track: Track, measurement: Measurement) -> np.ndarray:
        costs = measurement.fit.costs
        is_box = np.arange(len(costs)) < len(self.solids[track.pixel_class].yaws)
        misfit = max(1.0, costs.min() / measurement.fit.tangent_count)
        return _SHAPE_COST_DECAY * track.shape_costs + (costs - costs.min()) / misfit + _BOX_COST * is_box

    def _get_innovation(self, track: Track, view: View, measurement: Measurement) -> Innovation:
        """The measured centre is the mean over the shapes, each weighted by how well it has fitted."""
        costs = self._get_shape_costs(track, measurement)
        weights = np.exp((costs.min() - costs) / _SHAPE_TEMPERATURE)
        weights /= weights.sum()
        centre = weights @ measurement.fit.centres
        deviations = measurement.fit.centres - centre
        covariance = measurement.covariance + (weights * deviations.T) @ deviations
        half_height = self.solids[track.pixel_class].half_size[2]
        return self.filter.get_innovation(self.tracks.index(track), half_height, view.camera, centre, covariance)

    def _associate_measurement(
        self, pixel_class: PixelClass, candidates: list[Track], view: View, measurement: Measurement
    ) -> Track | None:
        """Update and return the track that explains a measurement. That may be a new one."""
        innovations = {track: self._get_innovation(track, view, measurement) for track in candidates}
        distances = {track: innovation.distance for track, innovation in innovations.items()}
        if gated := [track for track in candidates if distances[track] < _GATE]:
            track = min(gated, key=lambda each: (not each.is_confirmed, distances[each]))
            self._update_track(track, innovations[track], view, measurement)
            return track
        if view.name == WRIST:
            position = view.camera.position + measurement.centre
            for track in filter(lambda each: each.is_confirmed, candidates):
                if np.linalg.norm(self._get_centre(track) - position) < _MOVED_DISTANCE:
                    self.add_position_noise(track, _MOVED_VARIANCE)
                    return None
        return self._start_track(pixel_class, view, measurement)

    def _start_track(self, pixel_class: PixelClass, view: View, measurement: Measurement) -> Track | None:
        if not measurement.is_complete or len(self.tracks) >= _MAX_TRACK_COUNT:
            return None
        centre = measurement.centre
        scale = float(np.clip(measurement.scale, *_SCALE_RANGES[pixel_class]))
        if scale * np.linalg.norm(centre) > _MAX_RANGE:
            return None
        position = view.camera.position[:2] + scale * centre[:2]
        track = Track(pixel_class)
        self.tracks.append(track)
        self.filter.add_landmark(
            position, _MAX_RANGE, scale, scale * (measurement.scale_std or _SCALE_STDS[pixel_class])
        )
        innovation = self._get_innovation(track, view, measurement)
        if innovation.distance > _GATE / 2:  # It is not on the floor, or has another size.
            self.remove_track(track)
            if pixel_class != PixelClass.OBSTACLE:  # Or else the camera's estimated mount is wrong.
                self.filter.add_mount_noise(view.name, _REJECTION_VARIANCE)
            return None
        self._update_track(track, innovation, view, measurement)
        return track

    def _update_track(self, track: Track, innovation: Innovation, view: View, measurement: Measurement) -> None:
        if view.name == FRONT and measurement.is_complete:
            elevation_error = innovation.residual[2] / np.linalg.norm(measurement.centre)
            track.implied_pitch = self.filter.front_pitch_error - elevation_error
        inflation = max(1.0, innovation.distance / _INLIER_DISTANCE)
        is_trusted = track.hit_count >= _TRUSTED_HIT_COUNTS[track.pixel_class]
        is_trusted &= track.pixel_class != PixelClass.BIN or WRIST in track.seen_at
        innovation = innovation._replace(covariance=inflation * innovation.covariance)
        self.filter.apply_innovation(innovation, None if is_trusted else self.tracks.index(track))
        track.shape_costs = self._get_shape_costs(track, measurement)

    def _get_centre(self, track: Track) -> np.ndarray:
        """For an obstacle, a point just above its foot."""
        half_width, _, half_height = self.solids[track.pixel_class].half_size * self.get_scale(track)
        return np.append(self.get_position(track), half_height or half_width)

    def _is_absent(self, track: Track, view: View) -> bool:
        """Whether the image shows empty floor where the track should be."""
        half_width = self.solids[track.pixel_class].half_size[0] * self.get_scale(track)
        centre = self._get_centre(track)
        radius = half_width * view.focal_length / np.linalg.norm(centre - view.camera.position)
        if view.project_point(centre, min(half_width, 0.02)) is None or radius < (2.5 if track.is_confirmed else 1):
            return False
        return view.get_share(view.is_occupied, centre, 0.7 * half_width) < 0.3
