// The 3D view of the report and of the review. It needs three.min.js: three.js 0.170, bundled by esbuild with only the
// classes named here. A point has a `place` of x, y and up; a `name`, which is -1 for none; a `doubt` from 0 to 1; and
// perhaps `isFilled`.
class Viewer {
  static COLOURS = {
    left: "#cc3311", right: "#0072b2", middle: "#00876c", nameless: "#9aa5b4", doubtful: "#f0a800", filled: "#a65fd1", chosen: "#111111",
  };
  static SIZES = { chosen: 1.8, doubtful: 1.6, nameless: 0.7 };
  static MOST_POINTS = 2000;
  static DOUBT = 0.1;
  static FLOOR_CELLS = 6; // on each side

  // A figure has `parts`, each one's side in `sides`, the pairs of parts in `sticks`, and a `reach` of about its radius.
  // In 3D it has the names of its `axes`, and the height of its `floor`. It may name its `individuals`.
  constructor(element, figure) {
    const { reach } = figure;
    Object.assign(this, { element, figure, points: [], chosen: null, showsNames: false, onpick: () => {}, isFollowed: () => true });
    this.renderer = new THREE.WebGLRenderer({ antialias: true, alpha: true });
    this.renderer.setPixelRatio(devicePixelRatio);
    this.text = document.createElement("canvas");
    this.text.style = "position:absolute; inset:0; width:100%; height:100%; pointer-events:none";
    element.viewer = this;
    element.style.position = "relative";
    element.replaceChildren(this.renderer.domElement, this.text);
    this.camera = new THREE.PerspectiveCamera(35, 1, reach / 50, reach * 200);
    this.camera.up.set(0, 0, 1);
    this.camera.position.set(...(figure.axes ? [4.6, -4.6, 1.6] : [0, -7, 0]).map(radii => radii * reach));
    this.controls = new THREE.OrbitControls(this.camera, this.renderer.domElement);
    this.controls.addEventListener("change", () => this.isMoving || this.draw());
    this.balls = new THREE.InstancedMesh(new THREE.SphereGeometry(reach / 32, 12, 8), new THREE.MeshBasicMaterial(), Viewer.MOST_POINTS);
    this.balls.setColorAt(0, new THREE.Color());
    this.balls.count = 0;
    const lines = color => new THREE.LineSegments(new THREE.BufferGeometry(), new THREE.LineBasicMaterial({ color }));
    const { left, right, middle } = Viewer.COLOURS;
    this.lines = { floor: lines("#d3d9e0"), trails: lines("#b7d7ea"), left: lines(left), right: lines(right), middle: lines(middle) };
    this.scene = new THREE.Scene().add(this.balls, ...Object.values(this.lines));
    this.scene.children.forEach(child => (child.frustumCulled = false));
    let pressed;
    this.renderer.domElement.onpointerdown = event => (pressed = event);
    this.renderer.domElement.onclick = event => Math.hypot(event.x - pressed.x, event.y - pressed.y) < 5 && this.pick(event); // not a drag
    this.observer = new ResizeObserver(() => this.resize());
    this.observer.observe(element);
  }

  dispose() {
    this.observer.disconnect();
    this.renderer.dispose();
    this.renderer.forceContextLoss(); // a browser allows only a few
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.element;
    this.renderer.setSize(width, height);
    Object.assign(this.text, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(this, { width, height });
    this.camera.aspect = width / height;
    this.camera.updateProjectionMatrix();
    this.draw();
  }

  kindOf(point) {
    if (point === this.chosen) return "chosen";
    if (point.isFilled) return "filled";
    if (point.doubt > Viewer.DOUBT) return "doubtful";
    return point.name < 0 ? "nameless" : this.figure.sides[point.name % this.figure.parts.length];
  }

  // The camera follows the named points. `trails` is a flat list of the ends of line segments.
  show(points, trails = []) {
    this.points = points;
    points.slice(0, Viewer.MOST_POINTS).forEach((point, index) => {
      const kind = this.kindOf(point);
      const size = Viewer.SIZES[kind] ?? 1;
      this.balls.setMatrixAt(index, new THREE.Matrix4().makeScale(size, size, size).setPosition(...point.place));
      this.balls.setColorAt(index, new THREE.Color(Viewer.COLOURS[kind]));
    });
    this.balls.count = Math.min(points.length, Viewer.MOST_POINTS);
    this.balls.instanceMatrix.needsUpdate = this.balls.instanceColor.needsUpdate = true;
    const middle = this.middle();
    for (const [kind, ends] of Object.entries({ trails, floor: this.floorUnder(middle), ...this.sticks() })) {
      this.lines[kind].geometry.dispose();
      this.lines[kind].geometry = new THREE.BufferGeometry().setAttribute("position", new THREE.Float32BufferAttribute(ends, 3));
    }
    this.camera.position.add(middle.clone().sub(this.controls.target));
    this.controls.target.copy(middle);
    this.isMoving = true;
    this.controls.update();
    this.isMoving = false;
    this.draw();
  }

  // For each side, the ends of its sticks.
  sticks() {
    const { parts, sides, sticks } = this.figure;
    const places = new Map(this.points.map(({ name, place }) => [name, place]));
    const firsts = new Set(this.points.filter(({ name }) => name >= 0).map(({ name }) => name - (name % parts.length)));
    const ends = { left: [], right: [], middle: [] };
    for (const first of firsts) {
      for (const [one, other] of sticks.filter(pair => pair.every(part => places.has(first + part)))) {
        ends[sides[one] === sides[other] ? sides[one] : "middle"].push(...places.get(first + one), ...places.get(first + other));
      }
    }
    return ends;
  }

  // Its lines are at round numbers of the recording's unit, so they stay where they are as the body travels.
  floorUnder(middle) {
    const { floor, reach } = this.figure;
    if (floor === undefined) return [];
    const power = 10 ** Math.floor(Math.log10(reach));
    const cell = power * [5, 2, 1].find(digit => digit * power <= reach * 1.0001);
    const [x, y] = [middle.x, middle.y].map(value => cell * Math.round(value / cell));
    const half = Viewer.FLOOR_CELLS * cell;
    const offsets = Array.from({ length: 2 * Viewer.FLOOR_CELLS + 1 }, (_, line) => line * cell - half);
    return offsets.flatMap(by => [x + by, y - half, floor, x + by, y + half, floor, x - half, y + by, floor, x + half, y + by, floor]);
  }

  middle(points = this.points.filter(this.isFollowed)) {
    const named = points.filter(({ name }) => name >= 0);
    const used = named.length ? named : points;
    if (!used.length) return this.controls.target.clone();
    const mean = used.reduce((sum, { place }) => sum.add(new THREE.Vector3(...place)), new THREE.Vector3()).divideScalar(used.length);
    const heights = used.map(({ place }) => place[2]);
    return mean.setZ((mean.z + (Math.min(...heights) + Math.max(...heights)) / 2) / 2); // feet wear many markers
  }

  // Look from the side of the body on which a point lies.
  face({ place }) {
    if (!this.figure.axes) return;
    const outwards = new THREE.Vector3(...place).sub(this.middle()).setZ(0);
    const distance = Math.max(6.5 * this.figure.reach, 3.5 * outwards.length()); // a stray point stays in view
    this.camera.position.copy(this.controls.target).addScaledVector(outwards.normalize().setZ(0.25), distance);
    this.controls.update();
  }

  onScreen(place) {
    const { x, y } = new THREE.Vector3(...place).project(this.camera);
    return [((x + 1) * this.width) / 2, ((1 - y) * this.height) / 2];
  }

  pick({ offsetX, offsetY }) {
    const misses = this.points.map(({ place }) => this.onScreen(place)).map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
    if (Math.min(...misses) < 12) this.onpick(this.points[misses.indexOf(Math.min(...misses))]);
  }

  draw() {
    if (!this.width) return;
    this.renderer.render(this.scene, this.camera);
    const pen = this.text.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, this.width, this.height);
    Object.assign(pen, { fillStyle: "#1f2933", strokeStyle: "#7b8794", lineWidth: 0.7 });
    this.drawNames(pen);
    pen.font = "11px system-ui";
    if (this.figure.axes) this.drawAxes(pen);
    this.drawLegend(pen);
  }

  drawNames(pen) {
    const { parts, individuals = [], reach } = this.figure;
    const isShown = point => point !== this.chosen && point.name >= 0 && (this.showsNames || point.doubt > Viewer.DOUBT);
    const taken = [];
    for (const point of [...this.points.filter(point => point === this.chosen), ...this.points.filter(isShown)]) {
      const name = point.name < 0 ? "no name" : this.titles?.[point.name] ?? parts[point.name % parts.length];
      pen.font = `${point === this.chosen ? "bold 14" : "11"}px system-ui`;
      const [x, y] = this.onScreen(point.place);
      const { width } = pen.measureText(name);
      const isLeft = x < this.width / 2;
      const box = { left: isLeft ? x - 26 - width : x + 26, top: y, width };
      const overlaps = other => Math.abs(other.top - box.top) < 13 && other.left < box.left + width && box.left < other.left + other.width;
      for (let lines = 1; taken.some(overlaps); lines++) box.top += 13 * lines * (-1) ** lines; // further up and down by turns
      taken.push(box);
      pen.fillText(name, box.left, box.top + 4);
      pen.beginPath();
      pen.moveTo(x, y);
      pen.lineTo(isLeft ? x - 24 : x + 24, box.top);
      pen.stroke();
    }
    pen.font = "bold 13px system-ui";
    individuals.forEach((individual, number) => {
      const own = this.points.filter(({ name }) => Math.floor(name / parts.length) === number);
      if (own.length) pen.fillText(individual, ...this.onScreen(this.middle(own).add(new THREE.Vector3(0, 0, reach)).toArray()));
    });
  }

  drawAxes(pen) {
    const turn = this.camera.quaternion.clone().invert();
    const [left, top, length] = [42, this.height - 36, 24];
    this.figure.axes.forEach((axis, number) => {
      const { x, y } = new THREE.Vector3().setComponent(number, length).applyQuaternion(turn);
      pen.beginPath();
      pen.moveTo(left, top);
      pen.lineTo(left + x, top - y);
      pen.stroke();
      pen.fillText(axis, left + 1.35 * x - 3, top - 1.35 * y + 4);
    });
  }

  drawLegend(pen) {
    const words = { left: "left", right: "right", doubtful: "in doubt", nameless: "no name", filled: "filled in" };
    const kinds = new Set(this.points.map(point => this.kindOf(point)));
    Object.keys(words).filter(kind => kinds.has(kind) || this.figure.sides.includes(kind)).forEach((kind, line) => {
      pen.fillStyle = Viewer.COLOURS[kind];
      pen.fillText(`● ${words[kind]}`, 10, 18 + 15 * line);
    });
  }
}
