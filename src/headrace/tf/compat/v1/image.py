"""tf.compat.v1.image."""

from headrace.compat.v1_image import (
    ResizeMethod,
    resize,
    resize_area,
    resize_bicubic,
    resize_bilinear,
    resize_image_with_pad,
    resize_nearest_neighbor,
)
from headrace.compat.v1_image import resize as resize_images
from headrace.compat.v1_parameters import older as _older
from headrace.tf import image as _image
from headrace.tf.compat.v1._successors import successors as _successors
from headrace.tf.image import resize_with_crop_or_pad as resize_image_with_crop_or_pad
from headrace.tf.image import transpose as transpose_image

crop_and_resize = _older(
    _image.crop_and_resize,
    "image boxes box_ind>box_indices crop_size method extrapolation_value name box_indices",
)
draw_bounding_boxes = _older(_image.draw_bounding_boxes, "images boxes name colors")
extract_image_patches = _older(_image.extract_patches, "images ksizes>sizes strides rates padding name sizes")

__getattr__ = _successors(__name__)
