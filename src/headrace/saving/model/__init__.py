"""SavedModels in the style of TensorFlow 2: an object graph, its functions and their state."""
