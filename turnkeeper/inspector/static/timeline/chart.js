// Prompt tokens and time against turn number.
import { count, duration, UNKNOWN } from "../format.js";
import { Component, html } from "../ui.js";

/** `points` may leave out turns or lag behind them, so the figures of turn `number` come from its trace in `turns`. */
export function Charts({ points: given, turns = [], number, onPick }) {
  const open = turns.find((turn) => turn.number === number);
  const points = open ? [...given.filter(({ turn }) => turn !== number), pointOf(open)] : [...given];
  const props = { points: points.sort((a, b) => a.turn - b.turn), number, onPick };
  return (
    given.length > 1 &&
    html`<div class="charts">
      <${Chart} ...${props} field="tokens" title="Prompt tokens" format=${count} />
      <${Chart} ...${props} field="seconds" title="Time" format=${duration} />
    </div>`
  );
}

/** As the server makes a point. Null stands for a figure that is not known. */
function pointOf({ number, steps }) {
  const prompts = steps.filter(({ kind }) => kind === "model").map(({ details }) => details.input_tokens);
  const seconds = steps.reduce((total, step) => total + step.seconds, 0);
  return { turn: number, tokens: Math.max(0, ...prompts) || null, seconds: prompts.length || seconds ? seconds : null };
}

/** The runs of points whose figure is known. The line has a gap between them. */
function knownRuns(points, field) {
  const runs = [[]];
  for (const point of points) {
    if (point[field] === null) runs.push([]);
    else runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}

class Chart extends Component {
  render({ points, field, title, format, number, onPick }, { hovered }) {
    const last = points.at(-1).turn;
    const peak = points.reduce((a, b) => ((b[field] ?? -1) > (a[field] ?? -1) ? b : a));
    const x = (point) => (100 * (point.turn - 1)) / (last - 1);
    const y = (point) => 100 - (100 * point[field]) / (peak[field] || 1);
    const nearest = (turn) => points.reduce((a, b) => (Math.abs(b.turn - turn) < Math.abs(a.turn - turn) ? b : a));
    const under = ({ currentTarget, clientX }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      return nearest(1 + ((clientX - left) / width) * (last - 1));
    };
    const shown = hovered ?? points.find(({ turn }) => turn === number) ?? { turn: number ?? last };
    const isKnown = Number.isFinite(shown[field]);
    const figure = isKnown ? format(shown[field]) : field in shown ? UNKNOWN : "…";
    const onKeyDown = (event) => {
      const next = points.find((point) => point.turn > number);
      const previous = points.findLast((point) => point.turn < number);
      const keys = { ArrowRight: next, ArrowLeft: previous, Home: points[0], End: points.at(-1) };
      if (!(event.key in keys)) return;
      event.preventDefault();
      this.setState({ hovered: null });
      if (keys[event.key]) onPick(keys[event.key].turn);
    };
    const drawn = (run) => {
      // The first point is there twice, so that a run of one is drawn as a dot.
      const line = [run[0], ...run].map((point) => `${x(point)},${y(point)}`).join(" ");
      return html`<polygon points="${x(run[0])},100 ${line} ${x(run.at(-1))},100" /><polyline points=${line} />`;
    };
    return html`<figure class="chart ${field}">
      <figcaption>${title} <span><b>${figure}</b> at turn ${count(shown.turn)}</span></figcaption>
      <svg
        viewBox="0 0 100 100" preserveAspectRatio="none" role="slider" tabindex="0" aria-label=${`${title} by turn`}
        aria-valuemin="1" aria-valuemax=${last} aria-valuenow=${shown.turn}
        aria-valuetext=${`${figure} at turn ${shown.turn}`} onKeyDown=${onKeyDown}
        onPointerMove=${(event) => this.setState({ hovered: under(event) })}
        onPointerLeave=${() => this.setState({ hovered: null })}
        onClick=${(event) => onPick(under(event).turn)}
      >
        ${knownRuns(points, field).map(drawn)}
        <path class="cursor" d="M${x(shown)} 0V100" />
        ${isKnown && html`<path class="point" d="M${x(shown)} ${y(shown)}h0" />`}
      </svg>
      <div class="axis">
        <span>1</span>
        ${
          peak[field] !== null &&
          html`<button class="quiet" title="Go to turn ${peak.turn}" onClick=${() => onPick(peak.turn)}>
            peak ${format(peak[field])}
          </button>`
        }
        <span>${count(last)}</span>
      </div>
    </figure>`;
  }
}
