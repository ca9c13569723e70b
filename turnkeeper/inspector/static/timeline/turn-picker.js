// Going to a turn by its number.
import { count } from "../format.js";
import { Component, html, IconButton } from "../ui.js";

export class TurnPicker extends Component {
  /** What is being typed. It is kept here, or the next drawing of the page would replace it. */
  state = { typed: null };

  onChange = ({ target }) => {
    const { number, last, onPick } = this.props;
    this.setState({ typed: null });
    onPick(Math.min(Math.max(Math.trunc(target.value) || number, 1), last));
  };

  render({ number, last, onPick }, { typed }) {
    return html`<div class="turn-picker">
      <label>
        Turn
        <input
          type="number" min="1" max=${last} value=${typed ?? number} onChange=${this.onChange}
          onInput=${({ target }) => this.setState({ typed: target.value })}
          onBlur=${() => this.setState({ typed: null })}
        />
      </label>
      <span class="faint">of ${count(last)}</span>
      <${IconButton} icon="left" label="Previous turn" disabled=${number <= 1} onClick=${() => onPick(number - 1)} />
      <${IconButton} icon="right" label="Next turn" disabled=${number >= last} onClick=${() => onPick(number + 1)} />
    </div>`;
  }
}
