export const PAIR = "pair";

// The first eight can be told apart with any colour vision.
const COLOURS = [
  "#777777", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#b8ad00",
  "#332288", "#882255", "#44aa99", "#117733", "#aa4499", "#661100", "#6699cc", "#999933",
];

export const colourOf = index => COLOURS[index % COLOURS.length];
