// The 3D view of the report and of the review. It needs three.min.js: three.js 0.170, bundled by esbuild with only the
// classes named here. A point is [x, y, up, name, doubt]: name is -1 for none, and doubt runs from 0 to 1.
class Viewer {
  static SURE = "#0072b2";
  static DOUBTFUL = "#d55e00";
  static NAMELESS = "#9aa5b4";
  static CHOSEN = "#111111";
  static MOST_POINTS = 2000;

  // `reach` is about a body's radius, and `edges` lists the parts that each part is joined to.
  constructor(element, parts, edges, reach) {
    Object.assign(this, { element, parts, edges, reach, points: [], chosen: -1, showsNames: false, onpick: () => {} });
    this.renderer = new THREE.WebGLRenderer({ antialias: true, alpha: true });
    this.renderer.setPixelRatio(devicePixelRatio);
    this.text = document.createElement("canvas");
    this.text.style = "position:absolute; inset:0; pointer-events:none";
    element.viewer = this;
    element.style.position = "relative";
    element.replaceChildren(this.renderer.domElement, this.text);
    this.camera = new THREE.PerspectiveCamera(35, 1, reach / 50, reach * 200);
    this.camera.up.set(0, 0, 1);
    this.camera.position.set(5 * reach, -5 * reach, 1.5 * reach);
    this.controls = new THREE.OrbitControls(this.camera, this.renderer.domElement);
    this.controls.addEventListener("change", () => this.draw());
    const ball = new THREE.SphereGeometry(reach / 40, 12, 8);
    this.balls = new THREE.InstancedMesh(ball, new THREE.MeshBasicMaterial(), Viewer.MOST_POINTS);
    this.balls.setColorAt(0, new THREE.Color());
    const lines = color => new THREE.LineSegments(new THREE.BufferGeometry(), new THREE.LineBasicMaterial({ color }));
    this.bones = lines("#7b8794");
    this.trails = lines("#b7d7ea");
    this.scene = new THREE.Scene().add(this.balls, this.bones, this.trails);
    this.scene.children.forEach(child => (child.frustumCulled = false));
    let pressed;
    this.renderer.domElement.onpointerdown = event => (pressed = event);
    this.renderer.domElement.onclick = event => Math.hypot(event.x - pressed.x, event.y - pressed.y) < 5 && this.pick(event); // not a drag
    new ResizeObserver(() => this.resize()).observe(element);
  }

  resize() {
    const { clientWidth: width, clientHeight: height } = this.element;
    this.renderer.setSize(width, height);
    Object.assign(this.text, { width, height });
    this.camera.aspect = width / height;
    this.camera.updateProjectionMatrix();
    this.draw();
  }

  // The camera follows the named points. `trails` is a flat list of the ends of line segments.
  show(points, trails = []) {
    this.points = points;
    const places = new Map(points.map(point => [point[3], point.slice(0, 3)]));
    const bones = [];
    points.forEach(([x, y, up, name, doubt], index) => {
      const size = index === this.chosen ? 1.8 : doubt > 0.1 ? 1.4 : name < 0 ? 0.7 : 1;
      const colour = index === this.chosen ? "CHOSEN" : doubt > 0.1 ? "DOUBTFUL" : name < 0 ? "NAMELESS" : "SURE";
      this.balls.setMatrixAt(index, new THREE.Matrix4().makeScale(size, size, size).setPosition(x, y, up));
      this.balls.setColorAt(index, new THREE.Color(Viewer[colour]));
      const part = name % this.parts.length;
      for (const other of name < 0 ? [] : this.edges[part]) {
        if (places.has(name - part + other)) bones.push(x, y, up, ...places.get(name - part + other));
      }
    });
    this.balls.count = points.length;
    this.balls.instanceMatrix.needsUpdate = this.balls.instanceColor.needsUpdate = true;
    for (const [lines, ends] of [[this.bones, bones], [this.trails, trails]]) {
      lines.geometry.dispose();
      lines.geometry = new THREE.BufferGeometry().setAttribute("position", new THREE.Float32BufferAttribute(ends, 3));
    }
    const shift = this.middle().sub(this.controls.target);
    this.controls.target.add(shift);
    this.camera.position.add(shift);
    this.controls.update();
    this.draw();
  }

  middle() {
    const named = this.points.filter(point => point[3] >= 0);
    const used = named.length ? named : this.points;
    if (!used.length) return this.controls.target.clone();
    return used.reduce((sum, point) => sum.add(new THREE.Vector3(...point)), new THREE.Vector3()).divideScalar(used.length);
  }

  // Look from the side of the body on which a point lies.
  face(index) {
    const outwards = new THREE.Vector3(...this.points[index]).sub(this.middle()).setZ(0).normalize().setZ(0.25);
    this.camera.position.copy(this.controls.target).addScaledVector(outwards, 7 * this.reach);
    this.controls.update();
  }

  onScreen(point) {
    const { x, y } = new THREE.Vector3(...point).project(this.camera);
    return [((x + 1) * this.text.width) / 2, ((1 - y) * this.text.height) / 2];
  }

  pick({ offsetX, offsetY }) {
    const misses = this.points.map(point => this.onScreen(point)).map(([x, y]) => Math.hypot(x - offsetX, y - offsetY));
    if (Math.min(...misses) < 12) this.onpick(misses.indexOf(Math.min(...misses)));
  }

  draw() {
    this.renderer.render(this.scene, this.camera);
    const pen = this.text.getContext("2d");
    pen.clearRect(0, 0, this.text.width, this.text.height);
    this.points.forEach((point, index) => {
      const isChosen = index === this.chosen;
      if (!isChosen && !((this.showsNames || point[4] > 0.1) && point[3] >= 0)) return;
      const [x, y] = this.onScreen(point);
      pen.font = `${isChosen ? "bold 14" : "11"}px system-ui`;
      pen.fillText(point[3] < 0 ? "no name" : this.parts[point[3] % this.parts.length], x + 9, y - 5);
    });
  }
}
