//! Finds a trap in the text of a Poplar exception.
//!
//! Poplar reports a stopped tile only as text, which starts "Tiles in excepted state". The rest
//! is not documented. So this looks for the architecture's names for the two breakpoints, and
//! takes whichever of tile, worker and program counter it can find.

use tilefeed_core::{Context, Site, Trap, TrapCode};

pub(super) fn find_trap(message: &str) -> Option<Trap<'static>> {
    let message = message.to_ascii_lowercase();
    let code = [("pbrk0", TrapCode::Pbrk0), ("pbrk1", TrapCode::Pbrk1)]
        .into_iter()
        .filter_map(|(name, code)| Some((message.find(name)?, code)))
        .min_by_key(|&(at, _)| at)?
        .1;
    let number = |name| number_after(&message, name);
    let context = number("worker").map_or(Context::Supervisor, |id| Context::Worker(id as usize));
    let site = number("tile").zip(number("pc"));
    let site = site.map_or(Site::Unknown, |(tile, pc)| Site::Tile { tile, pc });
    Some(Trap::new(context, code, site))
}

/// The first decimal or hexadecimal number that follows the word `name`.
fn number_after(message: &str, name: &str) -> Option<u32> {
    let words = message
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    let mut pairs = words.clone().zip(words.skip(1));
    pairs.find_map(|(word, next)| match next.strip_prefix("0x") {
        _ if word != name => None,
        Some(hex) => u32::from_str_radix(hex, 16).ok(),
        None => next.parse().ok(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_what_the_text_gives() {
        let (tile, pc) = (12, 0x4c010);
        assert_eq!(
            find_trap("Tiles in excepted state\n tile 12: worker 3 TEXCPT_PBRK1, $PC=0x4C010"),
            Some(Trap::new(
                Context::Worker(3),
                TrapCode::Pbrk1,
                Site::Tile { tile, pc }
            ))
        );
        assert_eq!(
            find_trap("Tiles in excepted state: TEXCPT_PBRK0"),
            Some(Trap::new(
                Context::Supervisor,
                TrapCode::Pbrk0,
                Site::Unknown
            ))
        );
        assert_eq!(find_trap("Tiles in excepted state: tile 1 TEXCPT_FP"), None);
    }
}
