"""The event container, its file format, packing and the shipped samples."""
