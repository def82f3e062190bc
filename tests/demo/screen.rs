//! A frame that is redrawn in place on a terminal. Piped, only its last state is printed.

use std::io::{IsTerminal, stdout};

#[derive(Default)]
pub struct Screen {
    frame: String,
}

impl Screen {
    pub fn draw(&mut self, frame: String) {
        if stdout().is_terminal() && frame != self.frame {
            let up = "\x1b[A".repeat(self.frame.lines().count());
            print!("{up}\x1b[J{frame}");
        }
        self.frame = frame;
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if !stdout().is_terminal() {
            print!("{}", self.frame);
        }
    }
}
