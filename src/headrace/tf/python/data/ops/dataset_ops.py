"""Where TensorFlow defines the class of datasets."""

from headrace.data.dataset import DatasetSpec, DatasetV2
