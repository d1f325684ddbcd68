"""The devices that run shaders."""
