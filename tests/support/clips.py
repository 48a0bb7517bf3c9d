"""Small videos of known motion."""

import cv2
import numpy as np

import pgm_motion as pgm
from pgm_motion.vision.video import Picture, write_video

BONES = [(0, 1), (1, 2), (2, 3), (3, 4), (1, 8), (8, 9), (9, 10), (1, 5), (5, 6), (6, 7), (1, 11), (11, 12), (12, 13)]


def sliding(frames=30, step=(2, 1), size=(96, 128)):
    """A textured square that starts at x, y = 10, 20, over a plain wall."""
    patch = cv2.resize(np.random.default_rng(0).integers(0, 255, (6, 6, 3), np.uint8), (24, 24), interpolation=0)
    images = np.full((frames, *size, 3), 120, np.uint8)
    for n, image in enumerate(images):
        image[20 + n * step[1] :, 10 + n * step[0] :][:24, :24] = patch
    return images


def acting(action, person=0, frames=50, height=96):
    """A stick figure that walks, hops or waves. Odd people go the other way."""
    poses = pgm.models.walker(2 * frames, person=person).table[["x", "y"]].to_numpy().reshape(-1, 14, 2)[::2]
    swing = np.sin(np.arange(frames) * (0.35 + 0.01 * person))[:, None]
    if action != "walk":
        poses = np.tile(poses[0] + [1.0, 0], (frames, 1, 1))
    if action == "hop":
        poses[..., 1] += 0.18 * np.abs(swing)
    if action == "wave":
        angle = 1.6 + swing * [0.7, 1.1]
        poses[:, [9, 10]] = poses[:, [8]] + np.stack([np.sin(angle), -np.cos(angle)], -1) * [[0.3], [0.6]]
    images = np.full((frames, height, height * 3 // 2, 3), 190, np.uint8)
    for image, pose in zip(images, poses, strict=True):
        pixels = np.rint(16 * height * (pose * [0.4, -0.4] + [0.3, 0.92])).astype(int).tolist()
        for number, (a, b) in enumerate(BONES):
            cv2.line(image, pixels[a], pixels[b], (15 * number, 40, 120 - 9 * number), height // 24, cv2.LINE_AA, 4)
    return images[:, :, ::-1] if person % 2 else images


def save(images, path, times=None):
    times = np.arange(len(images)) / 25 if times is None else times
    write_video(map(Picture, times, images), path)
    return path
