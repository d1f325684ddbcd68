"""Python source to shader source. Internal, and free of any driver."""
