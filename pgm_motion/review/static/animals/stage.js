import { html, useLayoutEffect, useMemo, useRef } from "../lib/preact.min.js";
import { Field, penFor, percent, useEachPicture } from "../parts.js";
import { Film } from "../reels.js";
import { Channels, drawChannels } from "./channels.js";
import { PAIR } from "./colours.js";

const ROOM = 4.5; // radii that are shown on each side of an animal
const MOMENTS_A_SECOND = 10; // of a tile's bouts
const [WATCHED, OTHER] = ["#ffb000", "#56b4e9"];

// `places` has each part's place on the canvas, where it is seen.
function drawFigure(pen, { sticks }, places, colour, size) {
  Object.assign(pen, { strokeStyle: colour, fillStyle: colour, lineWidth: size / 1.8 });
  pen.beginPath();
  for (const [one, other] of sticks.filter(ends => ends.every(part => places[part]))) {
    pen.moveTo(...places[one]);
    pen.lineTo(...places[other]);
  }
  pen.stroke();
  places.forEach(place => {
    pen.beginPath();
    pen.arc(...place, size, 0, 2 * Math.PI);
    pen.fill();
  });
}

// Above or below an animal, whichever is away from the others' middle.
function drawName(pen, name, places, colour, middle) {
  const seen = Object.values(places);
  const heights = seen.map(place => place[1]);
  const x = seen.reduce((sum, place) => sum + place[0], 0) / seen.length;
  const y = (Math.min(...heights) + Math.max(...heights)) / 2 > middle + 1 ? Math.max(...heights) + 20 : Math.min(...heights) - 10;
  Object.assign(pen, { font: "bold 14px system-ui", textAlign: "center", lineWidth: 3, strokeStyle: "#111", fillStyle: colour, lineJoin: "round" });
  pen.strokeText(name, x, y);
  pen.fillText(name, x, y);
}

const isWatched = (view, animal) => [PAIR, view.session.about.individuals[animal]].includes(view.individual);
const animalOf = (view, { name }) => Math.floor(name / view.session.about.figure.parts.length);

// The video with the keypoints on it. Without one, the keypoints alone, around whoever is watched.
function Picture({ view }) {
  const { about, item } = view.session;
  const { video, figure, individuals } = about;
  const canvas = useRef();
  const film = useMemo(() => video && new Film(item.id, about), []);
  const last = useRef({});
  useEachPicture(() => {
    const { frame } = view.clock;
    const picture = film?.picture(frame);
    const points = view.session.points.in(frame);
    const look = [frame, view.individual, view.showsKeypoints, view.isFlipped, canvas.current.clientWidth, canvas.current.clientHeight].join();
    if (!points || (film && !picture) || last.current.look === look) return; // the last picture stays until this one has come
    const { pen, width, height } = penFor(canvas.current);
    const watched = points.filter(point => isWatched(view, animalOf(view, point)));
    const mean = axis => watched.reduce((sum, { place }) => sum + place[axis], 0) / watched.length;
    const middle = video ? [video.width / 2, video.height / 2] : watched.length ? [mean(0), mean(1)] : last.current.middle ?? [0, 0];
    const reach = Math.max(ROOM * figure.reach, ...watched.map(({ place }) => 1.1 * Math.hypot(place[0] - middle[0], place[1] - middle[1])));
    const zoom = video ? Math.min(width / video.width, height / video.height) : Math.min(width, height) / (2 * reach);
    const onCanvas = ([x, y]) => [width / 2 + zoom * (x - middle[0]), height / 2 + zoom * (y - middle[1]) * (view.isFlipped && !video ? -1 : 1)];
    last.current = { look, middle };
    canvas.current.dataset.frame = frame;
    if (video) pen.drawImage(...picture, ...onCanvas([0, 0]), zoom * video.width, zoom * video.height);
    else drawGround(pen, onCanvas, middle, figure.reach * 2);
    if (video && !(video.is_marked && view.showsKeypoints)) return;
    const heights = points.map(({ place }) => onCanvas(place)[1]);
    for (const [animal, own] of Map.groupBy(points, point => animalOf(view, point))) {
      const places = [];
      own.forEach(({ name, place }) => (places[name % figure.parts.length] = onCanvas(place)));
      const colour = isWatched(view, animal) ? WATCHED : OTHER;
      drawFigure(pen, figure, places, colour, 3);
      drawName(pen, individuals[animal], places, colour, (Math.min(...heights) + Math.max(...heights)) / 2);
    }
  });
  return html`<canvas id="picture" ref=${canvas} />`;
}

// Dots that stay where they are, so that travel shows.
function drawGround(pen, onCanvas, middle, spacing) {
  const [x, y] = middle.map(value => Math.round(value / spacing));
  pen.fillStyle = "#59636e";
  for (let across = -12; across <= 12; across++) {
    for (let down = -12; down <= 12; down++) pen.fillRect(...onCanvas([(x + across) * spacing, (y + down) * spacing]), 2, 2);
  }
}

function Space({ view }) {
  const element = useRef();
  const { figure, individuals } = view.session.about;
  useLayoutEffect(() => {
    const viewer = new Viewer(element.current, { ...figure, individuals });
    return () => viewer.dispose();
  }, []);
  useEachPicture(() => {
    const { viewer } = element.current;
    const points = view.session.points.in(view.clock.frame);
    viewer.isFollowed = point => isWatched(view, animalOf(view, point));
    if (points && points !== viewer.points) viewer.show(points);
  });
  return html`<div id="space" ref=${element} />`;
}

function Tile({ view, number, colour }) {
  const { about } = view.session;
  const { moveme, usage, bouts } = about.tiles[number];
  const canvas = useRef();
  const moments = useMemo(() => bouts.flat(), []);
  useEachPicture(seconds => {
    const moment = about.figure.is_of_channels ? 0 : Math.floor(seconds * MOMENTS_A_SECOND) % moments.length;
    if (canvas.current.moment === moment) return;
    canvas.current.moment = moment;
    const { pen, width, height } = penFor(canvas.current);
    if (about.figure.is_of_channels) return bouts.forEach(bout => drawChannels({ pen, width, height }, bout, colour));
    const onCanvas = ([x, y]) => [width / 2 + 0.46 * height * x, height * (0.5 + 0.46 * y * (view.isFlipped ? -1 : 1))];
    drawFigure(pen, about.figure, moments[moment].map(onCanvas), colour, 2);
  });
  return html`
    <div class="tile">
      <button tabindex="-1" aria-label=${`Next bout of moveme ${moveme}`} title="Go to its next bout" onClick=${() => view.goToMoveme(number)}>
        <canvas ref=${canvas} /><small>${percent(usage)}</small>
      </button>
      <${Field} aria-label=${`Name of moveme ${moveme}`} style=${{ borderLeftColor: colour }} value=${view.state.names[moveme] ?? moveme}
        commit=${label => view.session.change("answer", { moveme, label })} />
    </div>`;
}

export function AnimalStage({ view }) {
  const { tiles, figure, video } = view.session.about;
  const colours = view.movemeColours;
  const used = tiles.map((_, number) => number).filter(number => tiles[number].usage > 0);
  return html`
    <div id="stage" class="animals">
      <${video ? Picture : figure.axes ? Space : figure.is_of_channels ? Channels : Picture} view=${view} />
      <div class="tiles">
        <p class="note">Movemes. Click one for its next bout, or type its name; those with one name are merged.</p>
        ${used.map(number => html`<${Tile} key=${number} view=${view} number=${number} colour=${colours[number]} />`)}
      </div>
    </div>`;
}
