"""Image ops. A batch of images has the axes [batch, height, width, channels]."""
