//! Bar charts for the docs, as SVG.

use idlefirst_tests::Spread;

const WIDTH: f64 = 720.0;
const LABELS: f64 = 190.0;
const LONGEST_BAR: f64 = 340.0;
const LINE: f64 = 24.0;

pub struct Bar {
    pub name: String,
    pub spread: Spread,
    /// What no set-up could go below. It is drawn as the darker start of the bar.
    pub floor: f64,
    pub note: String,
    pub stands_out: bool,
}

/// Each group has a title, and all share one scale that starts at zero.
pub fn bars(groups: &[(String, Vec<Bar>)]) -> String {
    let most = groups.iter().flat_map(|(_, bars)| bars).map(|bar| bar.spread.most).fold(1.0, f64::max);
    let (mut body, mut y) = (String::new(), 0.0);
    for (title, bars) in groups {
        y += LINE * 1.25;
        body += &format!("<text x='10' y='{y}' font-weight='bold'>{title}</text>\n");
        for Bar { name, spread, floor, note, stands_out } in bars {
            y += LINE;
            let [least, mean, highest, floor] =
                [spread.least, spread.mean, spread.most, *floor].map(|value| (value / most * LONGEST_BAR).round());
            let (top, middle, fill) = (y - 13.0, y - 5.0, if *stands_out { "#1a7f37" } else { "#afb8c1" });
            let (from, to) = (LABELS + least, LABELS + highest);
            body += &format!(
                "<text x='10' y='{y}'>{name}</text><rect x='{LABELS}' y='{top}' width='{mean}' height='16' fill='{fill}'/>\
                 <rect x='{LABELS}' y='{top}' width='{floor}' height='16' fill='#000' fill-opacity='0.35'/>\
                 <path d='M{from} {middle}H{to}' stroke='#000' stroke-width='2'/><text x='{}' y='{y}'>{note}</text>\n",
                to + 8.0
            );
        }
    }
    y += LINE * 1.25;
    body += &format!(
        "<text x='10' y='{y}' fill='#57606a'>The darker part is what the running jobs alone need. The line spans the seeds.</text>\n"
    );
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n{body}</svg>\n",
        y + LINE
    )
}
