const PRINT_WIDTH = 660; // pixels, which fit within the margins of both A4 and Letter
const figureScripts = [...document.querySelectorAll("script.figure")];
const collapsedDetails = new Set();

/** Apply the page's text and background colours to `figure`. */
function applyTheme({data, layout}, isPrinting) {
  const style = getComputedStyle(document.documentElement);
  const color = isPrinting ? "#1c2733" : style.getPropertyValue("--text");
  const bgcolor = isPrinting ? "#fff" : style.getPropertyValue("--card");
  layout.font.color = color;
  layout.paper_bgcolor = layout.plot_bgcolor = bgcolor;
  layout.hoverlabel = {...layout.hoverlabel, bgcolor, font: {color}};
  for (const trace of data) trace.textfont = {color};
  for (const annotation of layout.annotations ?? []) annotation.bgcolor = bgcolor;
}

function drawPanel(plot, figure, isPrinting) {
  const {data, layout} = figure;
  // On a touch screen a swipe must scroll the page, and not zoom a chart.
  const isFixed = layout.width < NARROW_WIDTH || matchMedia("(pointer: coarse)").matches;
  if (isFixed) {
    layout.dragmode = false;
    layout.xaxis.fixedrange = layout.yaxis.fixedrange = true;
  }
  // A redraw keeps the reader's zoom. A print shows every trace, whatever the legend hides.
  layout.uirevision = "constant";
  layout.legend.uirevision = isPrinting ? "print" : "screen";
  if (isPrinting) for (const trace of data) trace.visible = true;
  fitCellLabels(figure);
  fitCategoryTicks(figure);
  fitContinuousTicks(figure);
  Plotly.react(plot, data, layout, {
    displaylogo: false,
    displayModeBar: isFixed ? false : "hover",
    modeBarButtons: [["toImage", "resetScale2d"]],
  });
  fitLegend(plot);
}

function drawCharts(isPrinting) {
  for (const script of figureScripts) {
    const figure = JSON.parse(script.textContent);
    const container = script.previousElementSibling;
    applyTheme(figure, isPrinting);
    setFigureWidth(figure, isPrinting ? PRINT_WIDTH : container.clientWidth);
    const panels = wrapColumns(figure);
    for (const plot of [...container.children].slice(panels.length)) {
      Plotly.purge(plot);
      plot.remove();
    }
    for (const [index, panel] of panels.entries()) {
      const plot = container.children[index] ?? container.appendChild(document.createElement("div"));
      drawPanel(plot, panel, isPrinting);
    }
  }
}

let windowWidth = innerWidth;
drawCharts(false);
addEventListener("resize", () => {
  if (windowWidth !== innerWidth && !matchMedia("print").matches) drawCharts(false);
  windowWidth = innerWidth;
});
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details:not([open])")) {
    collapsedDetails.add(details);
    details.open = true;
  }
  drawCharts(true);
});
addEventListener("afterprint", () => {
  for (const details of collapsedDetails) details.open = false;
  collapsedDetails.clear();
  drawCharts(false);
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  if (!matchMedia("print").matches) drawCharts(false);
});
