//! Measures a policy's text before Dogwood sees it, since Dogwood recurses and expands macros without any limit.
//!
//! The measures are upper bounds that need no grammar, only brackets, separators and the names of macros.

use std::collections::HashMap;

const MAX_BRACKET_DEPTH: usize = 64;
const MAX_DEPTH: usize = 2048;
const MAX_EXPANDED_TOKENS: usize = 200_000;

/// Each of these puts the rest of its expression one level deeper.
const LINKS: [&str; 7] = ["||", "&&", "if", "exists", "where", "when", "unless"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Excess {
    #[error("brackets are nested more than {MAX_BRACKET_DEPTH} deep")]
    Brackets,
    #[error(r#"this rule chains too many operators; split it, or use a set such as ["a", "b"].contains(…)"#)]
    Depth,
    #[error("macros expand the policy to more than {MAX_EXPANDED_TOKENS} words and signs")]
    Expansion,
}

/// A limit that a text exceeds, and where it does.
#[derive(Debug)]
pub(super) struct TooComplex {
    pub offset: usize,
    pub excess: Excess,
}

pub(super) fn check(text: &str) -> Result<(), TooComplex> {
    let trees = Reader { text, offset: 0, depth: 0 }.trees()?;
    let statements: Vec<&[Tree]> = trees.split_inclusive(|tree| tree.token == ";").collect();

    // A macro may be used before it is defined, but not inside another macro.
    let mut macros = HashMap::new();
    for statement in &statements {
        if let [def, _dialect, name, _parameters, body, ..] = statement
            && def.token == "def"
        {
            macros.insert(name.token, Macro::of(body));
        }
    }

    let mut tokens: usize = 0;
    for statement in statements {
        let size = measure(statement, &macros);
        tokens = tokens.saturating_add(size.tokens);
        let offset = statement[0].offset;
        if size.depth > MAX_DEPTH {
            return Err(TooComplex { offset, excess: Excess::Depth });
        }
        if tokens > MAX_EXPANDED_TOKENS {
            return Err(TooComplex { offset, excess: Excess::Expansion });
        }
    }
    Ok(())
}

/// A token, with what it encloses if it is an opening bracket.
struct Tree<'a> {
    token: &'a str,
    offset: usize,
    children: Vec<Tree<'a>>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    tokens: usize,
    depth: usize,
}

struct Macro {
    body: Size,
    /// How often the body repeats any one argument.
    copies: usize,
}

impl Macro {
    fn of(body: &Tree) -> Self {
        let mut uses = HashMap::new();
        count_parameters(&body.children, &mut uses);
        Self { body: measure(&body.children, &HashMap::new()), copies: uses.into_values().max().unwrap_or(1) }
    }

    fn expand(&self, arguments: Size) -> Size {
        let tokens = arguments.tokens.saturating_mul(self.copies).saturating_add(self.body.tokens);
        Size { tokens, depth: self.body.depth + arguments.depth }
    }
}

fn count_parameters<'a>(trees: &[Tree<'a>], uses: &mut HashMap<&'a str, usize>) {
    for (index, tree) in trees.iter().enumerate() {
        if index > 0 && trees[index - 1].token == "?" {
            *uses.entry(tree.token).or_default() += 1;
        }
        count_parameters(&tree.children, uses);
    }
}

/// The items of a list lie side by side, so the deepest counts.
fn measure(trees: &[Tree], macros: &HashMap<&str, Macro>) -> Size {
    // The commas between the binders of an aggregate do not end an item.
    let is_list = trees.iter().all(|tree| tree.token != "for");
    let mut size = Size::default();
    for item in trees.split(|tree| is_list && tree.token == ",") {
        let operands = item.split(|tree| LINKS.contains(&tree.token));
        let mut deepest_operand = 0;
        for (links, operand) in operands.enumerate() {
            let operand = measure_operand(operand, macros);
            deepest_operand = deepest_operand.max(operand.depth);
            size.tokens = size.tokens.saturating_add(operand.tokens);
            size.depth = size.depth.max(links + deepest_operand);
        }
    }
    size
}

/// Between two links, any token may be an operator that adds a level.
fn measure_operand(trees: &[Tree], macros: &HashMap<&str, Macro>) -> Size {
    let mut tokens = trees.len();
    let mut deepest_child = 0;
    let mut callee: Option<&Macro> = None;
    for tree in trees {
        let enclosed = measure(&tree.children, macros);
        let child = callee.map_or(enclosed, |callee| callee.expand(enclosed));
        tokens = tokens.saturating_add(child.tokens);
        deepest_child = deepest_child.max(child.depth);
        callee = macros.get(tree.token);
    }
    Size { tokens, depth: trees.len() + deepest_child }
}

struct Reader<'a> {
    text: &'a str,
    offset: usize,
    /// How many brackets are open.
    depth: usize,
}

impl<'a> Reader<'a> {
    /// Reads up to the bracket that closes the innermost open one, or to the end.
    fn trees(&mut self) -> Result<Vec<Tree<'a>>, TooComplex> {
        let mut trees = Vec::new();
        while let Some(token) = self.token() {
            let offset = self.offset - token.len();
            let children = match token {
                ")" | "]" | "}" if self.depth > 0 => break,
                "(" | "[" | "{" if self.depth == MAX_BRACKET_DEPTH => {
                    return Err(TooComplex { offset, excess: Excess::Brackets });
                }
                "{" if opens_a_block(&trees) => self.block()?,
                "(" | "[" | "{" => {
                    self.depth += 1;
                    let children = self.trees()?;
                    self.depth -= 1;
                    children
                }
                _ => Vec::new(),
            };
            trees.push(Tree { token, offset, children });
        }
        Ok(trees)
    }

    /// Dogwood finds the end of a block without regard to comments, so a comment must not hide what follows that end.
    fn block(&mut self) -> Result<Vec<Tree<'a>>, TooComplex> {
        let start = self.offset;
        let end = start + block_length(&self.text[start..]);
        self.offset = self.text.len().min(end + "}".len());
        Reader { text: &self.text[..end], offset: start, depth: self.depth + 1 }.trees()
    }

    fn token(&mut self) -> Option<&'a str> {
        loop {
            let rest = &self.text[self.offset..];
            let first = rest.chars().next()?;
            let length = match first {
                '/' if rest.starts_with("//") => rest.find(['\n', '\r']).unwrap_or(rest.len()),
                '"' => string_length(rest),
                '|' | '&' if rest[1..].starts_with(first) => 2,
                '0'..='9' => rest.find(|next: char| !next.is_ascii_digit()).unwrap_or(rest.len()),
                _ if is_in_word(first) => rest.find(|next| !is_in_word(next)).unwrap_or(rest.len()),
                _ => first.len_utf8(),
            };
            self.offset += length;
            if !first.is_whitespace() && !rest.starts_with("//") {
                return Some(&rest[..length]);
            }
        }
    }
}

/// Whether a brace after these trees starts a temporal condition or the body of a macro.
fn opens_a_block(before: &[Tree]) -> bool {
    let token = |from_end| before.iter().rev().nth(from_end).map(|tree| tree.token);
    token(0) == Some("temporal") || (token(0) == Some("(") && token(3) == Some("def"))
}

fn block_length(text: &str) -> usize {
    let mut open_braces = 0;
    let mut offset = 0;
    while let Some(found) = text[offset..].find(['{', '}', '"']) {
        offset += found;
        match text.as_bytes()[offset] {
            b'"' => offset += string_length(&text[offset..]) - 1,
            b'{' => open_braces += 1,
            _ if open_braces == 0 => return offset,
            _ => open_braces -= 1,
        }
        offset += 1;
    }
    text.len()
}

/// The length of the string at the start of `text`. A quote that nothing closes stands alone.
fn string_length(text: &str) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((offset, character)) = characters.next() {
        match character {
            '"' => return offset + 1,
            '\\' => drop(characters.next()),
            _ => {}
        }
    }
    1
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}
