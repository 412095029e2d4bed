"""Common given names, by which a column of people is known when its header does not say.

Names that are as often places or things, such as Victoria, Jordan, May and Rose, are left out.
"""

_LISTED = """
aaron abdul abdullah abigail adam aditya adrian agnes agnieszka ahmad ahmed aiko aisha akira alan
albert alberto alejandra alejandro alessandro alex alexander alexandra alexandre alexei alexis
alfred ali alice alicia alison allison amanda amelia amina amir amit amy ana ananya anastasia anders
andre andrea andreas andrei andres andrew andrzej andy angela anil anita anjali ann anna anne
anthony antoine antonio arjun arthur ashley astrid ava ayse barbara beatriz ben benjamin bernard
beth betty bilal bjorn bob bobby boris brandon brenda brian brittany bruce bruno bryan camila
camille carl carla carlos carmen carol caroline carolyn catherine charles charlie cheryl chiara
chidi chloe chris christina christine christopher cindy claire clara claudia connor craig cynthia
dan dana daniel daniela danielle dave david deborah debra deepak denise dennis derek diana diane
diego dmitri dmitry donald donna dorothy douglas dylan eduardo edward elena elizabeth ella ellen
emeka emily emma emre enrique eric erica erik erin ethan eugene eva eve evelyn farah fatima fatma
felipe felix fernanda fernando finn fiona frances francesca francesco francisco francois frank fred
gabriel gabriela gary george gerald gina giovanni giulia giuseppe gloria grace greg gregory greta
hana hannah hans harold harry haruto hassan heather heidi helen helga henri henrik henry hiroshi
hugo hussein ian ibrahim igor ines ingrid irene irina isaac isabel isabella isabelle ivan jack jacob
jacqueline jacques james jamie jane janet janice jason javier jean jeff jeffrey jennifer jenny
jeremy jerry jesse jessica jill jim joan joanna joao joe johan johannes john jon jonas jonathan
jorge jose joseph joshua joyce juan judith judy julia julian julie julien jurgen justin karen karim
karl katarzyna kate katherine kathleen kathryn katie kayla keith kelly ken kenji kenneth kevin
khalid kim kimberly klaus kofi krzysztof kwame kyle larry lars laura lauren lawrence layla leila
lena leo leon li liam linda lisa lori louis louise luca lucas lucia lucy luis lukas luke magdalena
mahmoud mallory manuel marc marco marcus margaret maria mariam marie marilyn mario mark marta martha
martin mary mateo matt matteo matthew megan mehmet mei melissa mia michael michel michelle miguel
mike mikhail ming miriam mohamed mohammad mohammed monica muhammad mustafa nadia nancy natalia
natalie natasha nathan neha neil ngozi nicholas nick nicolas nicole nikolai nina noah nora olga
oliver olivia omar oscar pablo pamela paolo patricia patrick paul paula pedro peggy peter philip
philippe pierre piotr pooja priya rachel rafael rahul raj rajesh ralph ravi raymond rebecca ricardo
richard rita robert roberto roger rohan ronald roy russell ruth ryan sam samantha samuel sandra
sanjay sara sarah scott sean sebastian sergei sergio sharon shirley simon sophia sophie stefan
stephanie stephen steve steven sunil susan sven svetlana takashi tanya tara tariq tatiana teresa
terry theresa thomas tiffany tim timothy tina todd tom tomas tomasz tony tracy tyler uma ursula
valentina vanessa vera victor vikram vincent vladimir walter wayne wei wendy william wolfgang xavier
yasmin youssef yuki yusuf yvonne zachary zainab zoe
"""
GIVEN_NAMES = frozenset(_LISTED.split())
