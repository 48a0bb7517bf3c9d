const KEPT = 6; // reels

// A video's frames, which the server sends a reel at a time, so that any codec plays.
export class Film {
  constructor(fetchReel, length) {
    Object.assign(this, { fetchReel, length, reels: new Map() });
  }

  // It leaves the last picture there until this frame's has come.
  draw(canvas, frame) {
    const number = Math.floor(frame / this.length);
    const reel = this.reel(number);
    if (!reel) return;
    this.reel(number + 1);
    const height = reel.height / this.length;
    if (canvas.height !== height) Object.assign(canvas, { width: reel.width, height });
    canvas.getContext("2d").drawImage(reel, 0, -height * (frame % this.length));
    canvas.dataset.frame = frame;
  }

  reel(number) {
    const reel = this.reels.get(number) ?? {};
    if (!this.reels.delete(number)) {
      this.fetchReel(number).then(createImageBitmap).then(image => (reel.image = image), () => {}); // past its end
    }
    this.reels.set(number, reel);
    if (this.reels.size > KEPT) this.reels.delete(this.reels.keys().next().value);
    return reel.image;
  }
}
