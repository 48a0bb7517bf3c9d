"""From video to features. Every step takes a stream of pictures, so memory does not grow with a clip's length."""
