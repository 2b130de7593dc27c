//! The parameters and arguments of `.macro`.

use super::source::{Budget, Line};
use super::text::{atoms, is_word_char, take_while, unquote};

pub(super) struct Macro {
    parameters: Vec<Parameter>,
    pub body: Vec<Line>,
}

#[derive(Default)]
struct Parameter {
    name: String,
    default: String,
    is_required: bool,
    takes_the_rest: bool,
}

impl Macro {
    /// `parameters` is what follows the macro's name.
    pub(super) fn new(parameters: &str, body: Vec<Line>) -> Result<Self, String> {
        let parameters = parameters.trim_start_matches(',');
        let parameters = split_arguments(parameters).into_iter().map(|(_, text)| {
            let (head, default) = text.split_once('=').unwrap_or((&text, ""));
            let (name, qualifier) = take_while(head, is_word_char);
            if name.is_empty() || !matches!(qualifier, "" | ":req" | ":vararg") {
                return Err(format!("`{text}` is not a parameter"));
            }
            Ok(Parameter {
                name: name.to_owned(),
                default: unquote(default).to_owned(),
                is_required: qualifier == ":req",
                takes_the_rest: qualifier == ":vararg",
            })
        });
        Ok(Self {
            parameters: parameters.collect::<Result<_, _>>()?,
            body,
        })
    }

    /// Pairs each parameter's name with its value in a use of the macro.
    pub(super) fn bind(&self, arguments: &str) -> Result<Vec<(&str, String)>, String> {
        let mut values = vec![String::new(); self.parameters.len()];
        for (position, (start, text)) in split_arguments(arguments).into_iter().enumerate() {
            let named = text.split_once('=').and_then(|(name, value)| {
                let index = self.parameters.iter().position(|p| p.name == name)?;
                (!value.starts_with('=')).then_some((index, value))
            });
            let (index, value) = named.unwrap_or((position, &text));
            let Some(parameter) = self.parameters.get(index) else {
                return Err(format!("takes at most {} arguments", values.len()));
            };
            if parameter.takes_the_rest && named.is_none() {
                values[index] = arguments[start..].to_owned();
                break;
            }
            values[index] = value.to_owned();
        }
        let bound = self.parameters.iter().zip(values);
        bound
            .map(|(parameter, value)| match value.as_str() {
                "" if parameter.is_required => {
                    Err(format!("needs a value for `{}`", parameter.name))
                }
                "" => Ok((&*parameter.name, parameter.default.clone())),
                _ if parameter.takes_the_rest => Ok((&*parameter.name, value)),
                value => Ok((&*parameter.name, unquote(value).to_owned())),
            })
            .collect()
    }
}

/// Splits arguments, giving the offset of each too. A comma parts them, and so does a space that
/// is outside brackets and beside no operator.
pub(super) fn split_arguments(text: &str) -> Vec<(usize, String)> {
    let is_operator = |atom: &str| atom.len() == 1 && "+-*/%=|&^<>!~".contains(atom);
    let mut arguments = Vec::new();
    let (mut current, mut start) = (String::new(), 0);
    let (mut depth, mut spaced, mut after_operator) = (0, false, false);
    for (at, atom) in atoms(text) {
        if depth == 0 && atom.trim().is_empty() {
            spaced = true;
            continue;
        }
        let is_comma = depth == 0 && atom == ",";
        if is_comma || spaced && !current.is_empty() && !after_operator && !is_operator(atom) {
            arguments.push((start, std::mem::take(&mut current)));
        }
        if current.is_empty() {
            start = at;
        }
        match atom {
            "(" => depth += 1,
            ")" if depth > 0 => depth -= 1,
            _ => {}
        }
        if !is_comma {
            current.push_str(atom);
        }
        (spaced, after_operator) = (false, is_operator(atom));
    }
    if !current.is_empty() {
        arguments.push((start, current));
    }
    arguments
}

/// Replaces `\name` with its value, `\@` with `serial` if there is one, and `\()` with nothing.
pub(super) fn substitute(
    text: &str,
    values: &[(&str, String)],
    serial: Option<usize>,
    budget: &mut Budget,
) -> Result<String, String> {
    let (mut output, mut rest) = (String::new(), text);
    while let Some((before, escape)) = rest.split_once('\\') {
        output.push_str(before);
        let (name, after) = take_while(escape, is_word_char);
        rest = if let Some((_, value)) = values.iter().find(|(known, _)| *known == name) {
            budget.charge(value.len())?;
            output.push_str(value);
            after
        } else if let Some((after, serial)) = escape.strip_prefix('@').zip(serial) {
            output.push_str(&serial.to_string());
            after
        } else if let Some(after) = escape.strip_prefix("()") {
            after
        } else {
            output.push('\\');
            escape
        };
    }
    output.push_str(rest);
    budget.charge_line(&output).map(|()| output)
}
