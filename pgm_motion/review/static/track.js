const TICK_ROOM = 80; // pixels
const ROUND_SECONDS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600];

const roundCount = least => [1, 2, 5, 10].map(digit => digit * 10 ** Math.floor(Math.log10(Math.max(least, 1)))).find(step => step >= least);

// Draws on one lane of the timeline. Heights are shares of the lane, from its top.
export class Track {
  constructor({ pen, width, height }, clock) {
    Object.assign(this, { pen, width, height, clock });
    pen.font = "10.5px system-ui";
  }

  x(frame) { return this.clock.share(frame) * this.width; }

  // It is at least a pixel wide, so that no gap or bout hides at any zoom.
  bar({ start, stop }, colour, top = 0.1, bottom = 0.9) {
    if (stop <= this.clock.shown.start || start >= this.clock.shown.stop) return;
    const left = Math.max(this.x(start), 0);
    this.pen.fillStyle = colour;
    this.pen.fillRect(left, top * this.height, Math.max(Math.min(this.x(stop), this.width) - left, 1), (bottom - top) * this.height);
  }

  // Runs come as three lists, in order. Those that end within the last one's pixel are passed over.
  runs({ start, stop, kind }, colourOf, top, bottom) {
    let reached = -1;
    for (let run = 0; run < start.length && start[run] < this.clock.shown.stop; run++) {
      const pixel = Math.floor(this.x(stop[run]));
      if (pixel > reached) this.bar({ start: start[run], stop: stop[run] }, colourOf(kind[run]), top, bottom);
      reached = Math.max(reached, pixel);
    }
  }

  // It breaks where frames are missing.
  curve({ step, frame, low, high }, colour, least, most, top = 0.06) {
    const { pen } = this;
    const y = value => this.height * (0.94 - ((0.94 - top) * (value - least)) / (most - least || 1));
    pen.beginPath();
    frame.forEach((own, place) => {
      const x = this.x(own + step / 2);
      if (own - frame[place - 1] !== step) pen.moveTo(x - 0.5, y(low[place]));
      pen.lineTo(x, y(low[place]));
      pen.lineTo(x, y(high[place]));
    });
    Object.assign(pen, { strokeStyle: colour, lineWidth: 1.3, lineJoin: "round" });
    pen.stroke();
  }

  axis(countsFrames) {
    const { pen, clock } = this;
    const least = (TICK_ROOM * clock.length) / this.width;
    const seconds = ROUND_SECONDS.find(step => step * clock.fps >= least) ?? ROUND_SECONDS.at(-1);
    const step = countsFrames ? roundCount(least) : seconds * clock.fps;
    const zero = countsFrames ? 0 : clock.start;
    pen.fillStyle = "#52606d";
    for (let tick = Math.ceil((clock.shown.start - zero) / step); zero + tick * step < clock.shown.stop; tick++) {
      const frame = zero + tick * step;
      pen.fillRect(this.x(frame + 0.5), this.height - 7, 1, 7);
      pen.fillText(countsFrames ? frame : clock.text(frame, seconds < 0.1 ? 2 : +(seconds < 1)), this.x(frame + 0.5) + 3, this.height - 6);
    }
  }
}
