//! Prints the assembly of a codelet: `assembly`, or `assembly gather|sum|mean|max f32|f16 WIDTH`.

use tilefeed_ipu::codelets::{self, RowFormat};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let codelet = match arguments.as_slice() {
        [] => codelets::times_42(),
        [operation, codec, width] => {
            let format = RowFormat::new(codec.parse()?, width.parse()?)?;
            match operation.as_str() {
                "gather" => codelets::gather(format)?,
                mode => codelets::pool(format, mode.parse()?)?,
            }
        }
        _ => return Err("usage: assembly [gather|sum|mean|max f32|f16 WIDTH]".into()),
    };
    print!("{}", codelet.assembly());
    Ok(())
}
