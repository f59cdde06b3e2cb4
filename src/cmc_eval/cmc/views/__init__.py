"""Views of a scene: colour spaces, depth, normals and optical flow."""
