"""PDFs made on the spot. The install check has no pypdf, so it reads restricted.pdf, which `pdf` made with AES-128."""

import io

from pypdf import PdfWriter, generic


def pdf(*pages, field=None, password=None, algorithm=None):
    """`field` is a form field to the right of the last page's text."""
    writer = PdfWriter()
    font = {"Type": "/Font", "Subtype": "/Type1", "BaseFont": "/Helvetica"}
    for text in pages:
        page, content = writer.add_blank_page(300, 300), generic.DecodedStreamObject()
        page.update(_pdf_object({"Resources": {"Font": {"F1": font}}}))
        content.set_data(f"BT /F1 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(content)
    if field:
        widget = _pdf_object({"Subtype": "/Widget", "T": "box", "Rect": [100, 95, 200, 115]} | field)
        fields = [writer.add_annotation(page, widget).indirect_reference]
        writer.root_object.update(_pdf_object({"AcroForm": {"Fields": fields}}))
    if password is not None:
        writer.encrypt(password, "owner", algorithm=algorithm)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def _pdf_object(value):
    match value:
        case dict():
            return generic.DictionaryObject({_pdf_object(f"/{key}"): _pdf_object(each) for key, each in value.items()})
        case list():
            return generic.ArrayObject(map(_pdf_object, value))
        case str():
            return generic.NameObject(value) if value.startswith("/") else generic.TextStringObject(value)
        case int():
            return generic.NumberObject(value)
    return value
