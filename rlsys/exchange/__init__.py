"""What other tools take: ONNX models, and the runs of experiment trackers."""
