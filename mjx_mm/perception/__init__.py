"""From images to the poses of objects: the detector, the camera model and the state estimator.

It needs only NumPy and ONNX Runtime.
"""
