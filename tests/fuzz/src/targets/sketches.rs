//! A merged sketch with any bytes in it, and the answers that it gives.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use hopscope_model::{FlowFilter, FlowKey};
use hopscope_sketches::{Epoch, Rank, Sketch, column_merges, lines_of};
use hopscope_wire::dta::COLUMN_LEN;

use crate::script::{Step, script, steps, take};

/// An image is far longer than an input, which therefore only says how to change this one.
static IMAGE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut sketch = Sketch::new(0);
    for packet in 0..400_u32 {
        let destination = Ipv4Addr::from_bits(packet % (1 + packet % 7 * 30));
        sketch.add(&FlowKey::v4(Ipv4Addr::LOCALHOST, destination, 6, 4000, 80), 1500);
    }
    sketch.take_image()
});

/// From a column and a byte in it, the rest of the step is repeated as far as its kind says.
fn change(image: &mut [u8], Step { kind, mut bytes, .. }: Step<'_>) {
    let [high, low, byte] = take(&mut bytes);
    let at = (usize::from(u16::from_be_bytes([high, low])) * COLUMN_LEN + usize::from(byte)) % image.len();
    for place in
        image[at..].chunks_exact_mut(bytes.len().max(1)).take(1 << kind).filter(|_| !bytes.is_empty())
    {
        place.copy_from_slice(bytes);
    }
}

pub fn run(input: &[u8]) {
    // Each step after a pause changes the earlier epoch, and the others the later.
    let (mut earlier, mut later, mut time) = (IMAGE.clone(), IMAGE.clone(), crate::script::START);
    for step in steps(input) {
        change(
            if std::mem::replace(&mut time, step.now) == step.now { &mut later } else { &mut earlier },
            step,
        );
    }
    let [earlier, later] = [earlier, later].map(|image| Sketch::from_image(&image).unwrap());
    let mut answer = later.answer(Epoch::default(), 20);
    answer.heavy_changes = later.changes_since(&earlier);
    assert!(answer.heavy_hitters.len() <= 1000 && answer.heavy_changes.len() <= 500);
    let shown = serde_json::to_value(answer.narrowed(&FlowFilter::default(), Rank::Bytes, 3)).unwrap();
    assert_eq!(lines_of(&shown)[0]["type"], "traffic");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let sections = column_merges().chunk_by(|first, second| first == second);
    let starts =
        sections.scan(0, |next, section| Some(std::mem::replace(next, *next + section.len() as u16)));
    let seed =
        |column: u16, kind, byte| script([(kind, [&column.to_be_bytes()[..], &[0], &[byte; 8]].concat())]);
    starts.flat_map(|column| [seed(column, 1, 0), seed(column, 14, 0x7f), seed(column, 15, 0x80)]).collect()
}
