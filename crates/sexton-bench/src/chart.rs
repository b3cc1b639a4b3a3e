//! The ratios as bars, on a logarithmic scale that starts at parity.

use std::fmt::Write;

use crate::comparison::number;

const WIDTH: f64 = 760.0;
const ROW: f64 = 26.0;
const TOP: f64 = 44.0;
/// Where a ratio of 1 lies, with room on its left for names and for a ratio below it.
const PARITY: f64 = 330.0;
const PER_TENFOLD: f64 = 125.0;

#[derive(Debug, PartialEq)]
pub(crate) struct Bar<'a> {
    pub(crate) metric: &'a str,
    pub(crate) ratio: f64,
}

pub(crate) fn draw(bars: &[Bar<'_>]) -> String {
    let (bottom, x_of) =
        (TOP + ROW * bars.len() as f64, |ratio: f64| PARITY + PER_TENFOLD * ratio.clamp(0.5, 1000.0).log10());
    let title = "How many times Sexton is faster or smaller than an unthrottled kube-controller-manager";
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <title>{title}</title>\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n\
         <text x=\"12\" y=\"24\" font-weight=\"bold\">{title}</text>\n",
        bottom + 28.0
    );
    for ratio in [1.0, 10.0, 100.0, 1000.0] {
        let x = x_of(ratio);
        _ = writeln!(svg, r##"<path d="M{x} {TOP}V{bottom}" stroke="#ccc"/>"##);
        _ = writeln!(svg, r##"<text x="{x}" y="{}" text-anchor="middle" fill="#555">{ratio}×</text>"##, bottom + 16.0);
    }
    for (row, Bar { metric, ratio }) in bars.iter().enumerate() {
        let (y, end) = (TOP + ROW * row as f64, x_of(*ratio));
        let (left, right, colour) =
            (end.min(PARITY), end.max(PARITY), if *ratio < 1.0 { "#b4532a" } else { "#2a6f97" });
        let name =
            metric.rsplit_once(", ").map_or(*metric, |(name, _unit)| name).replace('&', "&amp;").replace('<', "&lt;");
        _ = writeln!(svg, r#"<text x="12" y="{}">{name}</text>"#, y + 17.0);
        _ = writeln!(
            svg,
            r#"<rect x="{left:.1}" y="{}" width="{:.1}" height="16" fill="{colour}"/>"#,
            y + 5.0,
            right - left
        );
        _ = writeln!(svg, r#"<text x="{:.1}" y="{}">{}×</text>"#, right + 6.0, y + 17.0, number(*ratio));
    }
    svg + "</svg>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_grows_with_the_logarithm_and_a_loss_points_left() {
        let svg = draw(&[Bar { metric: "A < B, ms", ratio: 100.0 }, Bar { metric: "Loss, ms", ratio: 0.5 }]);
        for part in [">A &lt; B<", r#"x="330.0" y="49" width="250.0""#, r#"x="292.4" y="75" width="37.6""#] {
            assert!(svg.contains(part), "{part}: {svg}");
        }
    }
}
