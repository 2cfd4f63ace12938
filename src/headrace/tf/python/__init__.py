"""TensorFlow's private paths, only where Keras imports one or a class names one as its module.

Keras recognizes classes by the text of their `__module__`, and pickle must be able to import it.
"""
