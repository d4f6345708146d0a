// Fits a figure's labels to the width at which it is drawn. All lengths are in pixels.
const NARROW_WIDTH = 520;
const MIN_SIDE_LEGEND_WIDTH = 800;
const MIN_CELL_FONT_SIZE = 9;
const MAX_HORIZONTAL_TICK_WIDTH = 60;
const MIN_TICK_SPACING = 80; // fits a date, or a number of nine digits
const LINE_HEIGHT = 1.35; // relative to the font size
const textContext = document.createElement("canvas").getContext("2d");

/** Return the width of the widest of `texts`, which are escaped as plotly expects. */
function measureTextWidth(texts, fontSize, layout) {
  textContext.font = `${fontSize}px ${layout.font.family}`;
  const measure = (text) => textContext.measureText(text.replace(/&#?\w+;/g, "&")).width;
  return [...new Set(texts)].reduce((width, text) => Math.max(width, measure(text)), 0);
}

/** Return a lower bound on the size of the plot area, before plotly has computed the margins. */
function estimatePlotSize({data: [trace], layout}) {
  const {yaxis, margin, font} = layout;
  const tickWidth = yaxis.type === "category" ? measureTextWidth(trace.y, font.size, layout) : 50;
  const leftMargin = Math.max(margin.l, tickWidth + (yaxis.title ? 40 : 12));
  const hasSideColourBar = trace.colorbar && trace.showscale !== false && !trace.colorbar.orientation;
  return {
    width: layout.width - leftMargin - (hasSideColourBar ? 100 : margin.r),
    height: layout.height - margin.t - margin.b - (layout.xaxis.title ? 20 : 0),
  };
}

/** Return the width of a heat map cell that holds any label of `figure` at `fontSize`. */
function measureCellWidth({data: [trace], layout}, fontSize) {
  return measureTextWidth(trace.text.flat(), fontSize, layout) + trace.xgap + 2;
}

/** Set the font size, margins, legend and colour bar of `figure` for `width`. */
function setFigureWidth({data: [trace], layout}, width) {
  layout.width = width;
  layout.legend.maxheight = 10_000; // A legend that scrolls would hide entries in print.
  if (width < MIN_SIDE_LEGEND_WIDTH) {
    Object.assign(layout.legend, {orientation: "h", x: 0, y: 1.01, yanchor: "bottom"});
  }
  layout.font.size = width < NARROW_WIDTH ? 10 : 12;
  if (width >= NARROW_WIDTH) return;
  layout.margin = {l: 8, r: 8, t: 16, b: layout.xaxis.title ? 50 : 30};
  if (trace.colorbar) {
    Object.assign(trace.colorbar, {orientation: "h", y: 1, thickness: 8, nticks: 4, tickangle: 0});
    // A smaller `standoff` leaves this x title level with the tick labels.
    if (layout.xaxis.title) layout.xaxis.title.standoff = 28;
  }
}

/** Split a heat map with `meta.wrap_columns` into panels whose cells fit their labels. */
function wrapColumns(figure) {
  const {data: [trace], layout} = figure;
  if (!layout.meta.wrap_columns) return [figure];
  const tickWidth = measureTextWidth(trace.x, layout.font.size, layout) + 6;
  const cellWidth = Math.max(measureCellWidth(figure, layout.font.size - 1), tickWidth);
  const maxColumnCount = Math.max(Math.floor(estimatePlotSize(figure).width / cellWidth), 1);
  const panelCount = Math.ceil(trace.x.length / maxColumnCount);
  const columnCount = Math.ceil(trace.x.length / panelCount);
  return Array.from({length: panelCount}, (_, panelIndex) => {
    const slice = (row) => row.slice(panelIndex * columnCount, (panelIndex + 1) * columnCount);
    const columns = {x: slice(trace.x), z: trace.z.map(slice), text: trace.text.map(slice)};
    return structuredClone({data: [{...trace, ...columns}], layout});
  });
}

/** Skip or rotate the tick labels of category axes so that none overlap. */
function fitCategoryTicks(figure) {
  const {data: [trace], layout} = figure;
  const {xaxis, yaxis, font} = layout;
  const plotSize = estimatePlotSize(figure);
  const lineHeight = LINE_HEIGHT * font.size;
  if (yaxis.type === "category") {
    const requiredHeight = trace.y.length * lineHeight;
    if (yaxis.dtick === 1) layout.height += Math.max(requiredHeight - plotSize.height, 0);
    else yaxis.dtick = Math.ceil(requiredHeight / plotSize.height);
  }
  if (xaxis.type === "category") {
    const columnWidth = plotSize.width / trace.x.length;
    const tickWidth = measureTextWidth(trace.x, font.size, layout) + 6;
    const isRotated = tickWidth > Math.max(columnWidth, MAX_HORIZONTAL_TICK_WIDTH);
    xaxis.tickangle = isRotated ? -90 : 0;
    xaxis.dtick = Math.ceil((isRotated ? lineHeight : tickWidth) / columnWidth - 1e-9);
    if (isRotated) layout.height += tickWidth - lineHeight;
  }
}

/** Limit the number of ticks on a date or logarithmic x axis to those that fit. */
function fitContinuousTicks(figure) {
  const {data: [{x}], layout: {xaxis, width}} = figure;
  const maxTickCount = Math.max(Math.floor(estimatePlotSize(figure).width / MIN_TICK_SPACING), 2);
  if (xaxis.type === "date" && width < NARROW_WIDTH) xaxis.nticks = maxTickCount + 1;
  if (xaxis.type === "log") xaxis.dtick = Math.ceil(Math.log10(x.at(-1) / x[0]) / maxTickCount);
}

/** Label a heat map's cells at the largest font size that fits, or else show its annotations. */
function fitCellLabels(figure) {
  const {data: [trace], layout} = figure;
  if (!trace.texttemplate) return;
  const {width, height} = estimatePlotSize(figure);
  for (let size = layout.font.size; size >= MIN_CELL_FONT_SIZE; size--) {
    const fitsHeight = LINE_HEIGHT * size + trace.ygap <= height / trace.y.length;
    if (fitsHeight && measureCellWidth(figure, size) <= width / trace.x.length) {
      trace.textfont = {...trace.textfont, size};
      delete layout.annotations;
      return;
    }
  }
  delete trace.texttemplate;
  trace.xgap = trace.ygap = 0;
}

/** Increase the height of the drawn `plot` so that its legend does not shrink the plot area. */
function fitLegend(plot) {
  const legendHeight = Number(plot.querySelector(".legend .bg")?.getAttribute("height") ?? 0);
  const {height, legend} = plot.layout;
  const requiredHeight = legend.orientation === "h" ? height + legendHeight - 30 : legendHeight + 50;
  if (requiredHeight > height) Plotly.relayout(plot, {height: requiredHeight});
}
