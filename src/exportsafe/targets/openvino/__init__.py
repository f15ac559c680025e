"""What is done for OpenVINO's sake alone."""
