"""Bytes: files, compression, TFRecord framing and protobuf schemas."""
