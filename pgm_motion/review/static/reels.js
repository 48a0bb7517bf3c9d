import { ask } from "./api.js";

const KEPT = 6;

// What is too large to send whole comes a reel of frames at a time, a little ahead of the playhead.
class Reels {
  constructor(first, length, load) {
    Object.assign(this, { first, length, load, reels: new Map() });
  }

  // The reel that holds a frame, if it has come, and the frame's place in it.
  at(frame) {
    const number = Math.floor((frame - this.first) / this.length);
    const reel = this.wanted(number);
    if (reel) this.wanted(number + 1);
    return [reel, (frame - this.first) % this.length];
  }

  wanted(number) {
    const reel = this.reels.get(number) ?? {};
    if (!this.reels.delete(number)) this.load(number).then(content => (reel.content = content), () => {}); // past its end
    this.reels.set(number, reel);
    if (this.reels.size > KEPT) this.reels.delete(this.reels.keys().next().value);
    return reel.content;
  }
}

// Each frame's points, as the class `Viewer` takes them, with their tracklets and numbers.
export class Points extends Reels {
  constructor(id, { start, reel }) {
    super(start, reel, async number => {
      const values = new Float64Array(await (await ask(`${id}/points/${number}`)).arrayBuffer());
      const frames = Array.from({ length: reel }, () => []);
      for (let row = 0; row < values.length; row += 8) {
        const [frame, x, y, up, name, doubt, tracklet, point] = values.subarray(row, row + 8);
        frames[frame - start - number * reel]?.push({ place: [x, y, up], name, doubt, tracklet, point, isFilled: point < 0 });
      }
      return frames;
    });
  }

  in(frame) {
    const [reel, place] = this.at(frame);
    return reel?.[place];
  }
}

// A video's frames, which the server decodes, so that any codec plays.
export class Film extends Reels {
  constructor(id, { start, video }) {
    super(start, video.reel, async number => createImageBitmap(await (await ask(`${id}/pictures/${number}`)).blob()));
  }

  // As the first five arguments of `drawImage`.
  picture(frame) {
    const [reel, place] = this.at(frame);
    return reel && [reel, 0, (place * reel.height) / this.length, reel.width, reel.height / this.length];
  }
}
