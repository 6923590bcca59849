"""An extended Kalman filter over the base's pose, the robot's calibration errors and the landmarks that it sees.

The world frame is the base frame at the start. Errors of 2 degrees in a camera's mount or a joint's zero would
displace an object by several times its size, so they are estimated along with it.
"""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mjx_mm.kernel import frames
from mjx_mm.kernel.rig import Rig
from mjx_mm.perception.cameras import FRONT, WRIST, CameraModel

# The standard deviations of the robot's states at the start, in metres, radians, seconds and fractions.
_MOUNT_ANGLE_STD = 0.035
_MOUNT_STDS = [0.004] * 3 + [_MOUNT_ANGLE_STD] * 3 + [0.03]  # translation, rotation in its own frame, and focal length
_PRIOR_STDS = {
    "pose": [0.0] * 3,  # x, y and heading
    "wheel_radii": [0.02] * 3,
    "joint_zeros": [0.035] * 5,
    "latency": [0.03],
    FRONT: _MOUNT_STDS,
    WRIST: _MOUNT_STDS,
}
_ENDS = np.cumsum([len(stds) for stds in _PRIOR_STDS.values()]).tolist()
_BLOCKS = {name: slice(end - len(stds), end) for (name, stds), end in zip(_PRIOR_STDS.items(), _ENDS, strict=True)}
_ROBOT_STATE_SIZE = _ENDS[-1]
_LANDMARK_SIZE = 3  # x, y, and its size as a multiple of the nominal one
_SCALE_RANGE = (0.15, 3.0)
_NOMINAL_LATENCY = 0.055  # seconds by which an image is older than the readings that come with it
_SLIP_STDS = np.array([0.012, 0.012, 0.025])  # of the pose, after travelling 1 m
_TURN_RADIUS = 0.125  # metres that a wheel travels for each radian
_HISTORY_LENGTH = 64


class Sample(NamedTuple):
    """What the encoders said at one time."""

    time: float
    odometry: np.ndarray  # x, y and heading, which images never correct
    arm: np.ndarray


class CameraState(NamedTuple):
    """A camera in the world frame, when it took an image."""

    position: np.ndarray
    rotation: np.ndarray  # from the camera's frame
    focal_scale: float
    jacobian: np.ndarray  # (7, robot states): of its translation, its rotation and its focal length
    gripper_position: np.ndarray  # of the gripper's body at that time, like the next
    gripper_rotation: np.ndarray


class Innovation(NamedTuple):
    residual: np.ndarray
    jacobian: np.ndarray
    covariance: np.ndarray

    @property
    def distance(self) -> float:
        """The squared Mahalanobis distance."""
        return float(self.residual @ np.linalg.solve(self.covariance, self.residual))


def get_yaw_matrix(angle: float) -> np.ndarray:
    """It also rotates a planar pose or twist of (x, y, heading)."""
    cosine, sine = np.cos(angle), np.sin(angle)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])


def _get_cross_matrix(vector: np.ndarray) -> np.ndarray:
    x, y, z = vector
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def _get_rotation_matrix(quaternion: np.ndarray) -> np.ndarray:
    cross = _get_cross_matrix(quaternion[1:])
    return np.eye(3) + 2 * (quaternion[0] * cross + cross @ cross) / (quaternion @ quaternion)


class StateFilter:
    def __init__(self, rig: Rig, cameras: Mapping[str, CameraModel]) -> None:
        self._rig = rig
        self._cameras = cameras
        self._inverse_mix = np.linalg.inv(rig.base_mix)
        self._mean = np.zeros(_ROBOT_STATE_SIZE)
        self._covariance = np.diag(np.concatenate(list(_PRIOR_STDS.values())) ** 2)
        self._history: deque[Sample] = deque(maxlen=_HISTORY_LENGTH)
        self._twist = np.zeros(3)

    @property
    def pose(self) -> np.ndarray:
        """The base's x, y and heading."""
        return self._mean[_BLOCKS["pose"]].copy()

    @property
    def joint_zeros(self) -> np.ndarray:
        """Radians by which each joint is beyond its encoder's reading."""
        return self._mean[_BLOCKS["joint_zeros"]].copy()

    @property
    def front_pitch_error(self) -> float:
        """Radians by which the front camera points above its nominal direction."""
        return float(self._mean[_BLOCKS[FRONT]][3])

    def transform_to_base(self, point: np.ndarray) -> np.ndarray:
        """From a world xy to the base frame."""
        return (point - self._mean[:2]) @ get_yaw_matrix(self._mean[2])[:2, :2]

    def transform_to_world(self, point: np.ndarray) -> np.ndarray:
        return self._mean[:2] + get_yaw_matrix(self._mean[2])[:2, :2] @ point

    # Motion

    def add_readings(self, time: float, duration: float, twist: np.ndarray, arm: np.ndarray) -> None:
        """Advance by `duration` seconds, which end at `time` with the measured `twist`."""
        wheel_angles = self._rig.base_mix @ (self._twist + twist) * (duration / 2)
        self._twist = twist
        motion = self._inverse_mix @ (wheel_angles * (1 + self._mean[_BLOCKS["wheel_radii"]]))
        odometry = self._history[-1].odometry if self._history else np.zeros(3)
        self._history.append(Sample(time, odometry + get_yaw_matrix(odometry[2] + motion[2] / 2) @ motion, arm))

        rotation = get_yaw_matrix(self._mean[2] + motion[2] / 2)
        displacement = rotation @ motion
        self._mean[:3] += displacement
        transition = np.eye(3, len(self._mean))
        transition[:2, 2] = -displacement[1], displacement[0]
        transition[:, _BLOCKS["wheel_radii"]] = rotation @ self._inverse_mix * wheel_angles
        self._covariance[:3] = transition @ self._covariance
        self._covariance[:, :3] = self._covariance @ transition.T
        travel = np.linalg.norm(motion * [1, 1, _TURN_RADIUS])
        self._covariance[:3, :3] += np.diag(travel * _SLIP_STDS**2)

    def _interpolate_history(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the odometry and the arm at `time` as one vector, and its rate of change."""
        later = earlier = self._history[-1]
        for sample in reversed(self._history):
            later, earlier = earlier, sample
            if sample.time < time:
                break
        start, end = (np.concatenate([sample.odometry, sample.arm]) for sample in (earlier, later))
        rates = (end - start) / max(later.time - earlier.time, 1e-3)
        return start + rates * max(time - earlier.time, 0), rates

    def get_camera_state(self, name: str, received_at: float) -> CameraState:
        """Return the state of a camera whose image came with the readings of time `received_at`."""
        latency = max(_NOMINAL_LATENCY + self._mean[_BLOCKS["latency"]].item(), 0)
        values, rates = self._interpolate_history(received_at - latency)
        odometry = self._history[-1].odometry
        to_world = get_yaw_matrix(self._mean[2] - odometry[2])
        x, y, heading = self._mean[:3] + to_world @ (values[:3] - odometry)
        base_rotation = get_yaw_matrix(heading)

        base_position = np.array([x, y, 0])
        chain, arm = self._rig.chain, values[3:] + self.joint_zeros
        eef = chain.tip(arm)
        eef_position = base_position + base_rotation @ eef.pos
        gripper_rotation = base_rotation @ _get_rotation_matrix(eef.quat)
        gripper_position = eef_position - gripper_rotation @ chain.pos[-1]

        camera, errors = self._cameras[name], self._mean[_BLOCKS[name]]
        parent_position = gripper_position if name == WRIST else base_position
        parent_rotation = gripper_rotation if name == WRIST else base_rotation
        position = parent_position + parent_rotation @ (camera.position + errors[:3])
        jacobian = np.zeros((7, _ROBOT_STATE_SIZE))
        if name == WRIST:
            linear, angular = base_rotation @ chain.jacobian(arm).reshape(2, 3, -1)
            jacobian[:3, _BLOCKS["joint_zeros"]] = linear - _get_cross_matrix(position - eef_position) @ angular
            jacobian[3:6, _BLOCKS["joint_zeros"]] = angular
        mount_error = _get_rotation_matrix(np.array([1, *errors[3:6] / 2]))
        rotation = parent_rotation @ _get_rotation_matrix(np.array(camera.quaternion)) @ mount_error

        jacobian[[0, 1, 5], [0, 1, 2]] = 1
        jacobian[:2, 2] = self._mean[1] - position[1], position[0] - self._mean[0]
        mount_jacobian = jacobian[:, _BLOCKS[name]]
        mount_jacobian[:3, :3] = parent_rotation
        mount_jacobian[3:6, 3:6] = rotation
        mount_jacobian[6, 6] = 1
        velocity = jacobian[:, :3] @ to_world @ rates[:3] + jacobian[:, _BLOCKS["joint_zeros"]] @ rates[3:]
        jacobian[:, _BLOCKS["latency"]] = -velocity[:, None]
        return CameraState(position, rotation, 1 + errors[6], jacobian, gripper_position, gripper_rotation)

    # Landmarks, by their index in the order of addition

    @staticmethod
    def _get_block(index: int) -> slice:
        start = _ROBOT_STATE_SIZE + _LANDMARK_SIZE * index
        return slice(start, start + _LANDMARK_SIZE)

    def add_landmark(self, position: np.ndarray, position_std: float, scale: float, scale_std: float) -> None:
        self._mean = np.concatenate([self._mean, position, [scale]])
        self._covariance = np.pad(self._covariance, (0, _LANDMARK_SIZE))
        self._covariance[-1, -1] = scale_std**2
        self.add_position_noise(self.landmark_count - 1, position_std**2)

    @property
    def landmark_count(self) -> int:
        return (len(self._mean) - _ROBOT_STATE_SIZE) // _LANDMARK_SIZE

    def remove_landmark(self, index: int) -> None:
        block = self._get_block(index)
        self._mean = np.delete(self._mean, block)
        self._covariance = np.delete(np.delete(self._covariance, block, axis=0), block, axis=1)

    def add_position_noise(self, index: int, variance: float) -> None:
        first = self._get_block(index).start
        self._covariance[first, first] += variance
        self._covariance[first + 1, first + 1] += variance

    def get_landmark(self, index: int) -> np.ndarray:
        """Return its x, y and scale."""
        return self._mean[self._get_block(index)].copy()

    def get_position_std(self, index: int) -> float:
        """Return the root mean square error of a landmark's position relative to the base."""
        first = self._get_block(index).start
        x, y = self._mean[first : first + 2] - self._mean[:2]
        jacobian = np.array([[-1, 0, y, 1, 0], [0, -1, -x, 0, 1]])
        indices = [0, 1, 2, first, first + 1]
        return float(np.sqrt(np.trace(jacobian @ self._covariance[np.ix_(indices, indices)] @ jacobian.T)))

    def get_innovation(
        self, index: int, half_height: float, camera: CameraState, offset: np.ndarray, covariance: np.ndarray
    ) -> Innovation:
        """Compare a landmark on the floor with a measurement.

        Args:
            index: The landmark's.
            half_height: Its nominal one.
            camera: What measured it.
            offset: From the camera to its centre, if it had its nominal size.
            covariance: Of `offset`.
        """
        block = self._get_block(index)
        x, y, scale = self._mean[block]
        to_foot = (np.array([x, y, 0]) - camera.position) / scale
        predicted = to_foot + half_height * frames.Z
        axis = camera.rotation[:, 2]
        camera_jacobian = np.column_stack(
            [-np.eye(3) / scale, _get_cross_matrix(predicted), -axis * (axis @ predicted)]
        )
        jacobian = np.zeros((3, len(self._mean)))
        jacobian[:, :_ROBOT_STATE_SIZE] = camera_jacobian @ camera.jacobian
        jacobian[:, block] = np.column_stack([frames.X, frames.Y, -to_foot]) / scale
        return Innovation(offset - predicted, jacobian, jacobian @ self._covariance @ jacobian.T + covariance)

    def add_mount_noise(self, name: str, variance: float) -> None:
        """Loosen the estimate of a camera's rotation, up to its uncertainty at the start."""
        for index in range(_BLOCKS[name].start + 3, _BLOCKS[name].start + 6):
            if self._covariance[index, index] < _MOUNT_ANGLE_STD**2:
                self._covariance[index, index] += variance

    def apply_innovation(self, innovation: Innovation, only_landmark: int | None = None) -> None:
        """With `only_landmark`, no other state changes, so that a false landmark does no harm (Schmidt's filter)."""
        cross_covariance = innovation.jacobian @ self._covariance
        gain = np.linalg.solve(innovation.covariance, cross_covariance).T
        if only_landmark is not None:
            block = self._get_block(only_landmark)
            gain[: block.start] = gain[block.stop :] = 0
        self._mean += gain @ innovation.residual
        reduction = gain @ (cross_covariance - innovation.covariance @ gain.T / 2)
        self._covariance -= reduction + reduction.T
        scales = self._mean[_ROBOT_STATE_SIZE + 2 :: _LANDMARK_SIZE]
        scales[:] = np.clip(scales, *_SCALE_RANGE)
