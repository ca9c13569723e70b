// Prompt tokens and time against turn number.
import { count, duration } from "../format.js";
import { Component, html } from "../ui.js";

export const Charts = (props) =>
  props.points.length > 1 &&
  html`<div class="charts">
    <${Chart} ...${props} field="tokens" title="Prompt tokens" format=${count} />
    <${Chart} ...${props} field="seconds" title="Time" format=${duration} />
  </div>`;

class Chart extends Component {
  render({ points, field, title, format, number, onPick }, { hovered }) {
    const last = points.at(-1).turn;
    const peak = points.reduce((a, b) => (b[field] > a[field] ? b : a));
    const x = (point) => (100 * (point.turn - 1)) / (last - 1);
    const y = (point) => 100 - (100 * point[field]) / (peak[field] || 1);
    const nearest = (turn) => points.reduce((a, b) => (Math.abs(b.turn - turn) < Math.abs(a.turn - turn) ? b : a));
    const under = ({ currentTarget, clientX }) => {
      const { left, width } = currentTarget.getBoundingClientRect();
      return nearest(1 + ((clientX - left) / width) * (last - 1));
    };
    const shown = hovered ?? nearest(number);
    const onKeyDown = (event) => {
      const next = points.find((point) => point.turn > number);
      const previous = points.findLast((point) => point.turn < number);
      const keys = { ArrowRight: next, ArrowLeft: previous, Home: points[0], End: points.at(-1) };
      if (!(event.key in keys)) return;
      event.preventDefault();
      this.setState({ hovered: null });
      if (keys[event.key]) onPick(keys[event.key].turn);
    };
    const line = points.map((point) => `${x(point)},${y(point)}`).join(" ");
    return html`<figure class="chart ${field}">
      <figcaption>${title} <span><b>${format(shown[field])}</b> at turn ${count(shown.turn)}</span></figcaption>
      <svg
        viewBox="0 0 100 100" preserveAspectRatio="none" role="slider" tabindex="0" aria-label=${`${title} by turn`}
        aria-valuemin="1" aria-valuemax=${last} aria-valuenow=${shown.turn}
        aria-valuetext=${`${format(shown[field])} at turn ${shown.turn}`} onKeyDown=${onKeyDown}
        onPointerMove=${(event) => this.setState({ hovered: under(event) })}
        onPointerLeave=${() => this.setState({ hovered: null })}
        onClick=${(event) => onPick(under(event).turn)}
      >
        <polygon points="0,100 ${line} 100,100" />
        <polyline points=${line} />
        <path class="cursor" d="M${x(shown)} 0V100" />
        <path class="point" d="M${x(shown)} ${y(shown)}h0" />
      </svg>
      <div class="axis">
        <span>1</span>
        <button class="quiet" title="Go to turn ${peak.turn}" onClick=${() => onPick(peak.turn)}>
          peak ${format(peak[field])}
        </button>
        <span>${count(last)}</span>
      </div>
    </figure>`;
  }
}
