// Highlights CUDA C++ in %%cuda cells and Python strings, with JupyterLab's own parser and colours.
// This is the source: there is no build step.
(() => {
  const OPENING_QUOTES = /^[a-z]*("""|'''|"|')/i;
  // A word that only C++ has, or a raw string in which a line ends with a semicolon.
  const IS_CPP = /__global__|__device__|#include <|constexpr int|^f?rf?("""|''')[^]*; *(\/\/.*)?\n/;
  const CUDA_MAGIC = /^(?:[ \t]*(?:#.*|%%time.*)?\n)*[ \t]*%%(?:cuda|cu|cuda_group_save)(?: .*)?\n/;
  const CUDA_QUALIFIERS =
    /\b__(global|device|host|shared|constant|restrict|forceinline|grid_constant)__\b|\b__(launch_bounds|align|cluster_dims)__(\([^()\n]*\))?/g;

  function highlighter({ state, view, language, highlight, jupyter }, cpp) {
    const { tags } = highlight;
    // Python has no types to colour, so JupyterLab's style leaves them plain.
    const keyword = jupyter.jupyterHighlightStyle.style([tags.keyword]);
    const styles = [
      jupyter.jupyterHighlightStyle,
      highlight.tagHighlighter([{ tag: tags.typeName, class: "warplab-type" }]),
    ];

    function cppStrings(editorState) {
      const magic = editorState.doc.toString().match(CUDA_MAGIC);
      if (magic) return [{ from: magic[0].length, to: editorState.doc.length, isCell: true }];
      const found = [];
      language.syntaxTree(editorState).iterate({
        enter({ name, from, to }) {
          if (name !== "String" && name !== "FormatString") return true;
          const literal = editorState.sliceDoc(from, to);
          const [opening, quotes] = literal.match(OPENING_QUOTES) ?? [];
          if (opening && IS_CPP.test(literal)) {
            const end = literal.endsWith(quotes) ? to - quotes.length : to;
            found.push({ from: from + opening.length, to: end });
          }
          return false;
        },
      });
      return found;
    }

    function decorations(editorState) {
      const marks = [];
      for (const { from, to } of cppStrings(editorState)) {
        if (from === to) continue;
        const mark = (start, end, name) =>
          marks.push(view.Decoration.mark({ class: name }).range(from + start, from + end));
        mark(0, to - from, "warplab-cuda");
        // The parser knows only standard C++, so it is shown blanks in place of CUDA's words.
        const code = editorState.sliceDoc(from, to).replace(CUDA_QUALIFIERS, (word, ...groups) => {
          const start = groups.at(-2);
          mark(start, start + word.split("(")[0].length, keyword);
          return " ".repeat(word.length);
        });
        const plain = code.replace(/<<<(.*?)>>>/g, "  ($1)  ");
        highlight.highlightTree(cpp.parser.parse(plain), styles, mark);
      }
      return view.Decoration.set(marks, true);
    }

    const colours = view.ViewPlugin.define(
      (editor) => ({
        marks: decorations(editor.state),
        update({ startState, state: now }) {
          if (language.syntaxTree(now) !== language.syntaxTree(startState)) {
            this.marks = decorations(now);
          }
        },
      }),
      { decorations: (plugin) => plugin.marks },
    );
    const commentKey = state.EditorState.languageData.of((editorState, at) =>
      cppStrings(editorState).some(({ from, to, isCell }) => from <= at && (isCell || at < to))
        ? [{ commentTokens: { line: "//" } }]
        : [],
    );
    // Python's rules would indent after a colon, and not after a brace.
    const indentation = language.indentService.of((context, at) => {
      if (!cppStrings(context.state)[0]?.isCell) return undefined;
      const { text, from } = context.lineAt(at, -1);
      const opens = /\{\s*$/.test(text.slice(0, at - from));
      const closes = /^\s*\}/.test(context.textAfterPos(at));
      return context.lineIndent(at, -1) + (opens && !closes ? context.unit : 0);
    });
    const theme = view.EditorView.baseTheme({
      // To Python, #include is a comment, which is in italics.
      ".warplab-cuda": {
        color: "var(--jp-mirror-editor-variable-color)",
        fontStyle: "normal",
        fontWeight: "normal",
      },
      ".warplab-type": { color: "var(--jp-mirror-editor-builtin-color)" },
    });
    // The highest precedence puts these spans inside Python's span for the string.
    return state.Prec.highest([colours, commentKey, indentation, theme]);
  }

  function plugin(modules) {
    const { jupyter } = modules;
    return {
      id: "warplab:cuda",
      description: "Highlights CUDA C++ in %%cuda cells and Python strings.",
      autoStart: true,
      requires: [jupyter.IEditorExtensionRegistry, jupyter.IEditorLanguageRegistry],
      async activate(app, extensions, languages) {
        const { support } = await languages.getLanguage("text/x-c++src");
        // JupyterLab does not know "cpp", the usual name on a block of code in Markdown.
        languages.addLanguage({ name: "CUDA C++", alias: ["cpp"], mime: "text/x-cuda", support });
        const extension = highlighter(modules, support.language);
        extensions.addExtension({
          name: "warplab:cuda",
          factory: () => jupyter.EditorExtensionRegistry.createImmutableExtension(extension),
        });
      },
    };
  }

  // JupyterLab loads an extension as a module federation container: init() is handed the packages
  // that the application shares, and get() gives the plugin.
  let shared;
  const load = async (name) => (await Object.values(shared[name])[0].get())();
  (window._JUPYTERLAB ??= {}).warplab = {
    init(scope) {
      shared = scope;
    },
    async get() {
      const modules = {
        state: await load("@codemirror/state"),
        view: await load("@codemirror/view"),
        language: await load("@codemirror/language"),
        highlight: await load("@lezer/highlight"),
        jupyter: await load("@jupyterlab/codemirror"),
      };
      return () => plugin(modules);
    },
  };
})();
